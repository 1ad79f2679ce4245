"""What the `executor` option stands for."""

from collections.abc import Callable

from amr._executors.dask.executor import DaskExecutor, DaskJob
from amr._executors.executor import Executor
from amr._executors.processes.executor import ProcessExecutor
from amr._executors.processes.pool import ProcessPool
from amr._executors.threads import ThreadExecutor
from amr._kernel.codec import Codec
from amr._model.options import Settings


def executor_for(settings: Settings) -> tuple[type[Executor], Callable[[Codec], Executor]]:
    """Its class, which says what it can do, and how to make one when the job starts."""
    match settings.executor:
        case DaskExecutor(client=client):
            return DaskJob, lambda codec: DaskJob(codec, client)
        case ProcessPool() as pool:
            return ProcessExecutor, lambda codec: ProcessExecutor(codec, pool, owned=False)
        case "processes":
            own = ProcessPool(settings.workers)
            return ProcessExecutor, lambda codec: ProcessExecutor(codec, own, owned=True)
    return ThreadExecutor, ThreadExecutor
