"""What the `executor` option stands for."""

from collections.abc import Sequence

from amr._base.machine import cores
from amr._base.waits import load
from amr._executors.dask.cluster import DaskExecutor
from amr._executors.executor import Executor
from amr._executors.processes.pool import ProcessPool
from amr._executors.threads import ThreadExecutor
from amr._kernel.codec import Codec
from amr._model.options import Cluster, Settings
from amr._plan import Stage


async def executors_for(stages: Sequence[Stage], codec: Codec) -> list[Executor]:
    """One for each stage. Those that name the same executor share it."""
    users: dict[str | Cluster, list[Settings]] = {}
    for stage in stages:
        users.setdefault(stage.settings.executor, []).append(stage.settings)
    made = {given: await _executor(given, all_of, codec) for given, all_of in users.items()}
    return [made[stage.settings.executor] for stage in stages]


async def _executor(given: str | Cluster, users: list[Settings], codec: Codec) -> Executor:
    match given:
        case DaskExecutor(client=client):
            await load("amr._executors.dask.executor")
            from amr._executors.dask.executor import DaskJob

            return DaskJob(codec, client)
        case ProcessPool() | "processes":
            await load("amr._executors.processes.executor")
            from amr._executors.processes.executor import ProcessExecutor

            if isinstance(given, ProcessPool):
                return ProcessExecutor(codec, given, owned=False)
            workers = max(settings.workers or cores() for settings in users)
            return ProcessExecutor(codec, ProcessPool(workers), owned=True)
    return ThreadExecutor(codec)
