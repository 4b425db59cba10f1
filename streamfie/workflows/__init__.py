"""What the commands do. Each function here is also the Python API."""
