---
- name: Install the units
  hosts: all
  roles:
    - units
