---
# One stale source fails this, and the install may well work without it.
- name: Update the lists of packages
  ansible.builtin.apt:
    update_cache: true
    update_cache_retries: 1
  when: (host_packages + host_unpacked) | length > 0
  register: host_update
  ignore_errors: true

- name: Install the system packages
  ansible.builtin.apt:
    name: "{{ host_packages }}"
    install_recommends: false
    policy_rc_d: 101  # Debian would start Prometheus on every interface
  when: host_packages | length > 0

- name: Disable the units that came with them
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: false
    state: stopped
  loop: "{{ host_daemons }}"

- name: Unpack the packages whose units the host already has
  ansible.builtin.shell:
    cmd: |
      set -e
      umask 022
      folder={{ host_unpacked_folder | quote }}
      mkdir -p "$folder.new" && cd "$folder.new"
      apt-get download {{ item | quote }}
      dpkg-deb --extract ./*.deb files
      mv files "$folder" && rm -r "$folder.new"
    creates: "{{ host_unpacked_folder }}"
  loop: "{{ host_unpacked }}"

- name: Add the router's user
  ansible.builtin.user:
    name: "{{ host_router_user }}"
    home: /nonexistent
    create_home: false
    shell: /usr/sbin/nologin
    system: true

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
    group: "{{ host_user }}"
    mode: u+rwx,g+x  # the router's state lies in it
