"""Watches the running services, and publishes what it finds."""
