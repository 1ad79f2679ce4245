"""From files to records. Each format is a `Reader` in a file of its own."""
