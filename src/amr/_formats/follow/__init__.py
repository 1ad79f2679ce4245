"""`follow=True`: reading logs as they grow and rotate. All of it blocks.

`names` lists the files that may hold a log's lines, and `content` reads one, compressed or not. A
`cursor` says what a file was seen to hold and how far that has been read, and `logs` keeps the
cursors. An `inventory` finds the files that have no cursor, and a `scan` gives them one. `tail`
reads what is new, for the format's own reader to cut.
"""
