"""Tasks whose function is async, on the caller's loop."""
