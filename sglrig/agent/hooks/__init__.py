"""What a service's unit runs before its start, during it, and after its stop."""
