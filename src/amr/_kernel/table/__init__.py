"""The compiled kernel: the grouping table, its accumulators, and the merge of sorted runs.

`compiled.pyx` includes the `.pxi` files, so that they are one unit of C and inline each other.
"""
