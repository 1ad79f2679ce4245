"""What the `executor` option stands for."""

from amr._base.waits import load
from amr._executors.dask.cluster import DaskExecutor
from amr._executors.executor import Executor
from amr._executors.processes.pool import ProcessPool
from amr._executors.threads import ThreadExecutor
from amr._kernel.codec import Codec
from amr._model.options import Settings


async def executor_for(settings: Settings, codec: Codec) -> Executor:
    match settings.executor:
        case DaskExecutor(client=client):
            await load("amr._executors.dask.executor")
            from amr._executors.dask.executor import DaskJob

            return DaskJob(codec, client)
        case ProcessPool() | "processes" as given:
            await load("amr._executors.processes.executor")
            from amr._executors.processes.executor import ProcessExecutor

            pool = given if isinstance(given, ProcessPool) else ProcessPool(settings.workers)
            return ProcessExecutor(codec, pool, owned=pool is not given)
    return ThreadExecutor(codec)
