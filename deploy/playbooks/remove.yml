---
- name: Delete a host's releases
  hosts: all
  roles:
    - prune
    - remove
