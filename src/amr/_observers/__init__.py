"""What listens to a job's events."""
