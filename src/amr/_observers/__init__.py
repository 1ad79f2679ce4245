"""What listens to a job's `events`: the `ledger` keeps its totals, the `recorder` its history, and
`progress` tells a callback or a bar. The engine only announces, and knows no listener.
"""
