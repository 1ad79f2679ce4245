"""The fields of a record: naming one, and reading its text as a number, a time or a declared type.

These functions are the rule. The kernel has faster forms, which agree with them or decline.
"""
