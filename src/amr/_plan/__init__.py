"""What a job will do, decided before any work."""
