"""Reading what was saved in format 1."""
