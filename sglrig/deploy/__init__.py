"""Carries a plan out on a host. Python decides each change, and Ansible makes it."""
