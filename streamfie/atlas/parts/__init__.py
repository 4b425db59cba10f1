"""The parts of an atlas. Each knows how to pool, extend and move itself, and what it says of a marker."""
