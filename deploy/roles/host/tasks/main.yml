---
- name: Install the system packages
  ansible.builtin.apt:
    name: "{{ host_packages }}"
    install_recommends: false
    update_cache: true
    policy_rc_d: 101  # Debian would start Prometheus on every interface
  when: host_packages | length > 0

- name: Disable the units that came with them
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: false
    state: stopped
  loop: "{{ host_daemons }}"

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
