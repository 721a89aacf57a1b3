---
# One transaction lets them all drain at once, which the module cannot ask for.
- name: Stop the units that change or leave  # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: "{{ ['systemctl', 'stop', '--'] + services_stop }}"
  when: services_stop | length > 0
  changed_when: true

- name: Delete old units and links
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ services_delete }}"

- name: Write the units
  ansible.builtin.copy:
    content: "{{ item.value }}"
    dest: "{{ item.key }}"
    mode: "0644"
  loop: "{{ services_write | dict2items }}"

- name: Make the folders for the links
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ services_link | map('dirname') | unique }}"

- name: Enable units at boot
  ansible.builtin.file:
    src: "{{ item.value }}"
    dest: "{{ item.key }}"
    state: link
    follow: false
    force: true
  loop: "{{ services_link | dict2items }}"

- name: Reload systemd
  ansible.builtin.systemd_service:
    daemon_reload: true

- name: Run a job while the cards are free
  ansible.builtin.command:
    argv: "{{ services_job }}"
    expand_argument_vars: false
  when: services_job | length > 0
  changed_when: true
  failed_when: false  # the services start again, however it ends

# A unit is active only when it is ready, which can take an hour. The deploy watches that itself.
- name: Start the services  # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: "{{ ['systemctl', 'start', '--no-block', '--'] + services_start + services_give_back }}"
  when: (services_start + services_give_back) | length > 0
  changed_when: true
