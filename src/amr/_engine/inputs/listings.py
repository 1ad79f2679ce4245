"""Each stage's files, listed once: when it starts, or sooner if the plan needs their size."""

from collections.abc import Iterable

from amr._base.gauge import Gauge, new_gauge
from amr._base.waits import in_thread
from amr._formats.registry import reader_for
from amr._model.sources import FileSource
from amr._plan import Stage
from amr._storage.listing import list_files
from amr._storage.opening import InputFile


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
        gauge = new_gauge()
        return await in_thread(_checked_files, source, gauge, gauge=gauge)


def _checked_files(source: FileSource, gauge: Gauge) -> list[InputFile]:
    files = list_files(source.inputs, source.reading.storage_options, gauge)
    reader_for(source.reading).check(files, set(source.inputs))
    return files
