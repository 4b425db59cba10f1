"""Simulated genomes, cell types and reads, with a known truth."""
