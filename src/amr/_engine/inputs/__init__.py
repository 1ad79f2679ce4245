"""From a source to map tasks, with a `TaskBuilder` for each kind of source.

Files are cut into splits that workers read. What cannot be cut is read in the caller as a feed, as
fast as the job takes it, and sent in tasks that are sized by their pace.
"""
