"""A read-only store over files, of which a format only describes the episodes and columns."""
