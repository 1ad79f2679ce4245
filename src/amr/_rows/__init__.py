"""Results as rows. A `Shape` says how a key and its value make columns, a `Survey` finds their
names and types, and the rest turn rows into text, Arrow tables and HTML.
"""
