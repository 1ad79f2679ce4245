"""Tasks in worker processes. A `pool` lends its workers to jobs, a task at a time. `child` is the
caller's end of a worker's channel, and `worker` the other; `logs` travel back on it with replies.
"""
