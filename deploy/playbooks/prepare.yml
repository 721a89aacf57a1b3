---
- name: Prepare a host
  hosts: all
  roles:
    - host
