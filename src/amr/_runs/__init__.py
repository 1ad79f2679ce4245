"""Runs: sorted pages of pairs, in memory or spilled to a job's `scratch` folder. `runs` writes and
reads one, and `merging` reads many as one, key by key.
"""
