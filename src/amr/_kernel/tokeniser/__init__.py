"""The compiled tokeniser: it finds lines, CSV cells and JSON fields in a block of bytes without the
GIL, and declines any row that is unusual.
"""
