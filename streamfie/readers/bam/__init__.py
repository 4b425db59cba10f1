"""Alignments: a file's header and records, its aligner's dialect, and decoding CRAM and SAM."""
