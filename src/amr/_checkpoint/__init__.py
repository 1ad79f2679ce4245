"""Finished work, kept for later runs: async calls, splits of files, and live views' states.

Work is saved under an edition, which is a function with all that it can reach (`fingerprint/`),
and with a list of what it read while it ran (`reads.py`). It is reused while both are as they were.
`checkpoints.py` is what the engine calls, and `migration/` alone knows the older formats.
"""
