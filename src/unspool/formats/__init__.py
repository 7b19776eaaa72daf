"""One reader per format, and the file types that they share. Each loads its libraries late."""
