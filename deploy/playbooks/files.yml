---
- name: Copy the small files of a release
  hosts: all
  roles:
    - files
