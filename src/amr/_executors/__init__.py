"""Places to run a task: one small protocol, and one file for each place."""
