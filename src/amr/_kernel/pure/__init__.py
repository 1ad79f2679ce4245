"""The kernel in Python, for an install with no compiler. It writes the same bytes as the compiled
one, whose specification it is. It has no column path, nor any other fast path: the record route is
their reference.
"""
