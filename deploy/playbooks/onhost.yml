---
- name: Copy the helpers that run beside SGLang
  hosts: all
  roles:
    - onhost
