---
- name: Delete old units and links
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ units_delete }}"

- name: Write the units
  ansible.builtin.copy:
    content: "{{ item.value }}"
    dest: "{{ item.key }}"
    mode: "0644"
  loop: "{{ units_write | dict2items }}"

- name: Make the folders for the links
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ units_link | map('dirname') | unique }}"

- name: Enable units at boot
  ansible.builtin.file:
    src: "{{ item.value }}"
    dest: "{{ item.key }}"
    state: link
    follow: false
    force: true
  loop: "{{ units_link | dict2items }}"

- name: Reload systemd
  ansible.builtin.systemd_service:
    daemon_reload: true
