"""The one function that runs a task, on a thread, in a worker process or on a cluster."""

import time
from contextlib import AbstractContextManager, nullcontext

from amr._base.errors import Error, Halt, caused_by
from amr._base.gauge import Gauge
from amr._formats.registry import reader_for
from amr._operators.guard import Guard
from amr._operators.mapping import run_map
from amr._operators.program import Program, Runtime
from amr._operators.reads import Reads
from amr._operators.reducing import run_combine, run_merge, run_reduce
from amr._operators.task import (
    Combine,
    MapChunks,
    MapFiles,
    MergeRuns,
    Outcome,
    Pair,
    Reduce,
    SortRows,
    SurveyPiece,
    SurveyRows,
    SurveySides,
    Task,
    Write,
)
from amr._operators.windowing import Assembler
from amr._storage.temporary import temp_folder


def execute(task: Task, runtime: Runtime, gauge: Gauge) -> Outcome | Error:
    """An error is returned, not raised, so that it travels as an outcome does."""
    guard = Guard(runtime.program.steps[task.step], runtime.codec, gauge, task.timed_out)
    temp_folder.set(runtime.program.space.folder)
    began, cpu = time.perf_counter(), time.thread_time()
    try:
        with guard.counting(), _reads(task, runtime.program) as reads:
            outcome = _run(task, runtime, guard)
    except Halt as halt:
        return halt.error
    except Error as error:
        return error
    except Exception as error:  # a value that cannot be unpickled, say, or no memory
        return caused_by(Error(f"a task failed: {type(error).__name__}: {error}"), error)
    guard.take_tally()  # which completes the outcome's, if it is that
    seconds, cpu = time.perf_counter() - began, time.thread_time() - cpu
    return outcome._replace(seconds=seconds, cpu=cpu, reads=reads)


def _reads(task: Task, program: Program) -> AbstractContextManager[Reads | None]:
    """Of the tasks whose work a checkpoint keeps."""
    step = program.steps[task.step]
    is_followed = step.reading.follow and isinstance(task.action, MapChunks)
    if not (program.notes_reads and (is_followed or isinstance(task.action, MapFiles | Combine))):
        return nullcontext()
    if isinstance(task.action, Combine):
        return Reads(step.reducer)
    return Reads(step.mapper, *step.step_functions())


def _run(task: Task, runtime: Runtime, guard: Guard) -> Outcome:
    match task.action:
        case Reduce(partition, form):
            if form:
                space = runtime.program.space
                assembler = Assembler(guard.step, form, space, guard.codec, guard.gauge)
                task = task._replace(inputs=[assembler.windows(task.inputs[0])[0]])
            return run_reduce(task, partition, runtime, guard)
        case Combine() as groups:
            return run_combine(groups, guard)
        case MergeRuns():
            return run_merge(task, runtime, guard)
        case SurveyPiece(piece):
            survey = reader_for(guard.step.reading).survey(piece, guard.gauge)
            return Outcome(guard.tally, [], survey)
        case SurveySides():
            from amr._operators.joining import run_survey_sides

            return run_survey_sides(task, runtime.program.space, guard)
        case Pair() as action:
            from amr._operators.joining import run_pair

            return run_pair(task, action, runtime.program.space, guard)
        case SurveyRows() as rows:
            from amr._operators.writing import run_survey

            return run_survey(task, rows, guard)
        case SortRows() as unsorted:
            from amr._operators.writing import run_sort

            return run_sort(task, unsorted, runtime.program.space, guard)
        case Write() as target:
            from amr._operators.writing import run_write

            return run_write(task, target, runtime, guard)
        case _:
            return run_map(task, runtime, guard)
