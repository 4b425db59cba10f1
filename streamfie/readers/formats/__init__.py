"""A module for each family of input formats."""
