"""What users construct: jobs, sources and options, each checked as it is made, and the `Result`
that they get back. Nothing here does I/O.
"""
