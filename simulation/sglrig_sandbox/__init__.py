"""A throw-away Debian host in namespaces on this machine, with real systemd and sshd."""
