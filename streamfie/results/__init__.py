"""What a fit publishes: tables, history, comparisons and the report."""
