"""Driving a job from the caller's loop. `job.py` shows the whole of it."""
