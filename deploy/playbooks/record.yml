---
- name: Record a host's state
  hosts: all
  roles:
    - state
