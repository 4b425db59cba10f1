"""Files, local or remote: reading, tables, and writing whole or not at all."""
