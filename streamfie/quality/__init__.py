"""Whether to believe a fit: reference checks, flags and intervals."""
