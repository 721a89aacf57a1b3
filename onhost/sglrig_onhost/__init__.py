"""What runs beside SGLang on a host, with the runtime's Python. It imports nothing of sglrig."""
