"""What a deploy does while the old release still serves."""
