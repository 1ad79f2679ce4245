"""Files: listing, cutting and reading inputs; keeping runs; writing outputs. All of it blocks."""
