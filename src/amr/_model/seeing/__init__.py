"""What was recorded of a job, and that as text, as a picture and as a trace."""
