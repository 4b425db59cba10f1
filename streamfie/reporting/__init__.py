"""From results to a page, figures and group comparisons."""
