---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ files_folders }}"

- name: Copy the files
  ansible.builtin.copy:
    src: "{{ item.value }}"
    dest: "{{ item.key }}"
    mode: "0644"
  loop: "{{ files_copies | dict2items }}"
