"""The kernel in Python, for an install with no compiler. It writes the same bytes as the compiled
one, whose specification it is. Fast paths need no twin here: the record route is their reference.
"""
