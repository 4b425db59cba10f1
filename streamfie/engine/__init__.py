"""Spread ingests and fits over workers, and gather what they find."""
