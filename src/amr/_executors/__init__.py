"""Where tasks run. `executor.py` is the protocol that the scheduler calls. Plain functions run on
`threads`, in `processes/` or on `dask/`; async ones run on the caller's `loop/`, which also drives
a `tree/`.
"""
