"""Reading what was saved in format 1, which had no index. `describe`, `values` and `commands` make
an entry's name as that release did, and `entries` loads what has that name.
"""
