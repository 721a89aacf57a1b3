---
- name: Install the system packages
  ansible.builtin.apt:
    name: "{{ host_packages }}"
    install_recommends: false
    update_cache: true
  when: host_packages | length > 0

- name: Add the service user
  ansible.builtin.user:
    name: "{{ host_user }}"
    home: "{{ host_home }}"
    shell: /usr/sbin/nologin
    system: true

# The folder may be there already, as a mount point for the weights.
- name: Give the service user its home
  ansible.builtin.file:
    path: "{{ host_home }}"
    state: directory
    owner: "{{ host_user }}"
    mode: u+rwx
