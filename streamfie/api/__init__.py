"""A module for each command. They orchestrate, and are the public Python API."""
