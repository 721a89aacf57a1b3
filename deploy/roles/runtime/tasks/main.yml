---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ runtime_folders }}"

- name: Copy uv and the bundle
  ansible.builtin.copy:
    src: "{{ item.value }}"
    dest: "{{ item.key }}"
    mode: "0755"
  loop: "{{ runtime_files | dict2items }}"

- name: Install and patch SGLang
  ansible.builtin.command:
    argv: "{{ runtime_launcher + runtime_command }}"
    creates: "{{ runtime_mark }}"
  vars:
    runtime_launcher:
      - systemd-run
      - --unit={{ runtime_unit }}
      - --service-type=oneshot
      - --collect
      - --uid=root  # sets HOME, under which uv finds its settings and its cache
      - --nice=10  # the running release comes first
      - --property=EnvironmentFile=-/etc/environment  # proxies
      - --setenv=UV_PYTHON_INSTALL_DIR={{ runtime_pythons }}
