"""From files, or another job's results, to map tasks."""

from itertools import accumulate, groupby

from amr._engine.context import Context
from amr._engine.scheduler import Scheduler
from amr._operators.task import MapFiles, MapResults, Outcome, SurveyPiece, Task
from amr._plan.plan import Stage
from amr._readers import splits
from amr._readers.reader import reader_for
from amr._readers.splits import Piece, Survey
from amr._runs.runs import Run, key_ranges, total_size
from amr._storage import InputFile
from amr._waiting import in_thread

_FILES_PER_WORKER = 8  # with no more files than this, each starts in its own turn by length
_PROMPT_SPLIT = 2**20  # where someone waits for the first pairs


async def plan_files(context: Context, stage: Stage, files: list[InputFile]) -> list[Task]:
    reading = stage.job.source.reading
    total = sum(file.size or 0 for file in files)
    size = _split_size(context, stage, total)
    checkpoints = context.checkpoints

    def cut() -> list[list[Piece]]:
        return [
            reader_for(reading).cut(
                file, checkpoints.split_size(stage, file, size) if checkpoints else size
            )
            for file in files
        ]

    is_quick = len(files) < 100 and total // size < 100 and reading.format != "csv"
    by_file = cut() if is_quick else await in_thread(cut)
    # Otherwise a line's number is worked out only if it fails, by reading up to it.
    if reader_for(reading).needs_survey(stage.settings.max_errors != 0):
        by_file = await _settled(context, stage, by_file)
    # A checkpoint keeps output by file, so it cannot have several files in one task.
    most = 1 if checkpoints else max(len(files) // (_FILES_PER_WORKER * context.workers), 1)
    pieces = [piece for pieces in by_file for piece in pieces]
    return [_file_task(stage, split) for split in splits.pack(pieces, size, most)]


def _split_size(context: Context, stage: Stage, total: int) -> int:
    default = splits.default_split_size(total, context.workers, stage.settings.speculate)
    return stage.settings.split_size or default


def _file_task(stage: Stage, split: list[Piece]) -> Task:
    size = sum(piece.size for piece in split)
    length = max(size, split[0].file.size or 0)  # the pieces of a long file all go first
    return Task(stage.number, MapFiles(split), size=size, priority=length)


async def _settled(context: Context, stage: Stage, by_file: list[list[Piece]]) -> list[list[Piece]]:
    """Survey the pieces of cut files, in parallel, for their line numbers and row boundaries."""
    cut = [piece for pieces in by_file if len(pieces) > 1 for piece in pieces]
    if not cut:
        return by_file
    surveys: dict[int, Survey] = {}

    async def accept(number: int, task: Task, outcome: Outcome) -> None:
        surveys[number] = outcome.value

    tasks = [Task(stage.number, SurveyPiece(piece), size=piece.size) for piece in cut]
    await Scheduler(context, stage, accept).run(tasks)

    def settle() -> list[list[Piece]]:
        found = (surveys[number] for number in range(len(cut)))
        reading = stage.job.source.reading
        return [
            reader_for(reading).settle(pieces, [next(found) for _ in pieces])
            if pieces[1:]
            else pieces
            for pieces in by_file
        ]

    return await in_thread(settle)


def plan_results(context: Context, stage: Stage, runs: list[Run], prompt: bool) -> list[Task]:
    """Input order is the parent's key order, so a split is a range of keys from all partitions."""
    size = _split_size(context, stage, total_size(runs))
    size = min(size, _PROMPT_SPLIT) if prompt else size
    parts: list[tuple[MapResults, list[list[Run]]]] = []
    if stage.parents[0].keyed:
        parts = [(MapResults(low, high), [within]) for within, low, high in key_ranges(runs, size)]
    else:
        starts = accumulate((run.size for run in runs), initial=0)
        for _, group in groupby(runs, key=lambda _: next(starts) // size):
            parts.append((MapResults(), [[run] for run in group]))
    sizes = [sum(map(total_size, inputs)) for _, inputs in parts]
    return [
        Task(stage.number, action, inputs, size, priority=size)
        for (action, inputs), size in zip(parts, sizes, strict=True)
        if size
    ]
