"""Folds: reducers that add values to a state and merge states, so that map tasks can combine. A
built-in one is made of the kernel's accumulators, and `Agg` lays several side by side.
"""
