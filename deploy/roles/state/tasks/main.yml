---
- name: Write the state
  ansible.builtin.copy:
    content: "{{ state_text }}"
    dest: "{{ state_path }}"
    mode: "0600"
