---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ onhost_folders }}"

- name: Copy the bundle
  ansible.builtin.copy:
    src: "{{ onhost_bundle }}"
    dest: "{{ onhost_folders | last }}/"
    mode: "0644"
