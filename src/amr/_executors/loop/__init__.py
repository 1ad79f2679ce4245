"""Tasks whose function is async, on the caller's loop. Many calls are `in_flight` at once, and are
committed in input order. `caller` makes each under the retry policy, once the `throttle` lets it.
"""
