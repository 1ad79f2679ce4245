"""What becomes of a job's results."""
