"""Reading what was saved in format 1, which had no index. `describe` tells of code as that release
did, and `entries` makes a name of that, and loads what has the name.
"""
