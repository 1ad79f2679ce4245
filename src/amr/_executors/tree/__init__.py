"""A `Tree` as the reducer. Each key's values are cut into groups, whose results are the next
level's values, and the calls of all levels and keys share one limit on the loop.
"""
