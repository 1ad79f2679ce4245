"""A stage's files, listed once: when it starts, or sooner if the plan needs their size."""

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._formats.registry import reader_for
from amr._model.sources import FileSource
from amr._plan import Stage
from amr._storage.listing import list_files
from amr._storage.opening import InputFile


async def input_files(stage: Stage) -> list[InputFile]:
    source, gauge = stage.job.source, new_gauge()
    assert isinstance(source, FileSource)

    def checked() -> list[InputFile]:
        files = list_files(source.inputs, source.reading.storage_options, gauge)
        reader_for(source.reading).check(files, set(source.inputs))
        return files

    return await in_thread(checked, gauge=gauge)
