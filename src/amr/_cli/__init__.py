"""The command line. `arguments` parses the flags, `commands` makes a `Query` of them, and
`answering` runs its job, to files or to `printing`. `main` turns the outcome into an exit code.

Throughout, `given` holds the flags that were given, by name, and no others.
"""
