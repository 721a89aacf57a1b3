---
- name: Switch the services
  hosts: all
  roles:
    - services
