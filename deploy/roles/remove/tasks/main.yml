---
- name: Delete the tools and the state
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ remove_paths }}"

- name: Delete their folder, unless something else is in it
  ansible.builtin.command:
    argv: [rmdir, "{{ remove_root }}"]
  register: remove_folder
  changed_when: remove_folder.rc == 0
  failed_when: false
