---
- name: Build a runtime
  hosts: all
  roles:
    - runtime
