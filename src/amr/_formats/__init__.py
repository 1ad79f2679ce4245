"""From bytes to records and back. `registry.py` names the formats, and each has a module that says
how its files are cut, read and written. `follow/` reads logs as they grow.
"""
