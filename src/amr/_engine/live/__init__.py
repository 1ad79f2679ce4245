"""Reducing beside the mappers, for live views and for windows over input with no end. Each
partition has a reducer behind a bounded buffer, and a watermark says when a window closes.
"""
