---
- name: Record a host's state
  hosts: all
  roles:
    - state
    - role: prune
      when: prune_kept is defined
