---
- name: Delete a host's releases
  hosts: all
  roles:
    - remove
