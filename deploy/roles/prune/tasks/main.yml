---
- name: Find the runtimes that no release uses
  ansible.builtin.find:
    paths: "{{ prune_folder }}"
    file_type: directory
    excludes: "{{ prune_kept }}"
  register: prune_unused

# The mark goes first: half a runtime must never pass for a whole one.
- name: Delete the unused runtimes
  ansible.builtin.file:
    path: "{{ item | path_join }}"
    state: absent
  loop: "{{ prune_unused.files | map(attribute='path') | product([prune_mark, '']) }}"

- name: Find the small files that no release uses
  ansible.builtin.find:
    paths: "{{ prune_files_folder }}"
    file_type: any
    excludes: "{{ prune_kept }}"
  register: prune_unused_files

- name: Delete the unused small files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ prune_unused_files.files | map(attribute='path') }}"
