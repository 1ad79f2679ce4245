"""Driving a job from the caller's loop. `pipeline.py` shows the whole of it."""
