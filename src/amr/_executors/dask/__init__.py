"""Tasks on a Dask cluster. A task's runs stay in its worker's `store`, and go straight to the
worker that needs them (`transfer`). The caller keeps only their `lineage`, by which it makes them
again when a worker is lost.
"""
