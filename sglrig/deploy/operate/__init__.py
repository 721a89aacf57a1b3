"""The commands for a host that is already deployed."""
