"""Atlas files: streamfie's own, and the published tables."""
