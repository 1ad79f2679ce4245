"""A Dask cluster, as the `executor` option takes it."""

from typing import Any

from amr._base.errors import brief
from amr._model.options import Cluster


class DaskExecutor(Cluster):
    """Runs jobs through a `distributed.Client`, sync or async, which stays yours to close.

    The scheduler and every worker need this version of amr. Inputs and outputs must be paths or
    URLs that the workers, and the caller, can reach.
    """

    _place = "dask"

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "scheduler_info"):
            raise TypeError(f"pass a distributed.Client(address), not {brief(client)}")
        self.client = client
