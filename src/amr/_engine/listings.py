"""Each stage's files, listed once: when it starts, or sooner if the plan needs their size."""

from collections.abc import Iterable

from amr._model.gauge import new_gauge
from amr._model.sources import FileSource
from amr._plan.plan import Stage
from amr._readers.listing import list_files
from amr._storage import InputFile
from amr._waiting import in_thread


class Listings:
    def __init__(self) -> None:
        self._ahead: dict[int, list[InputFile]] = {}

    async def total_size(self, stages: Iterable[Stage]) -> int:
        for stage in stages:
            if isinstance(stage.job.source, FileSource) and not stage.step.reading.follow:
                self._ahead[stage.number] = await self.take(stage)
        return sum(file.size or 0 for files in self._ahead.values() for file in files)

    async def take(self, stage: Stage) -> list[InputFile]:
        if stage.number in self._ahead:
            return self._ahead.pop(stage.number)
        source = stage.job.source
        assert isinstance(source, FileSource)
        options, gauge = source.reading.storage_options, new_gauge()
        return await in_thread(list_files, source.inputs, options, gauge, gauge=gauge)
