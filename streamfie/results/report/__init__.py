"""The report: one offline page, and its figures."""
