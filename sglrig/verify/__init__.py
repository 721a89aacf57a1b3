"""Real requests that show whether a server reasons and calls tools."""
