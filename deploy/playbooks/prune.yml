---
- name: Delete what no release uses
  hosts: all
  roles:
    - prune
