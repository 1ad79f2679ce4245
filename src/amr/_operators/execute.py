"""The one function that runs a task, on a thread, in a worker process or on a cluster."""

import time
from contextlib import AbstractContextManager, nullcontext

from amr._base.errors import Error, Halt, caused_by
from amr._base.gauge import Gauge
from amr._formats.registry import reader_for
from amr._kernel.codec import Codec
from amr._operators.guard import Guard
from amr._operators.mapping import run_map
from amr._operators.program import Program
from amr._operators.reads import Reads
from amr._operators.reducing import run_combine, run_reduce
from amr._operators.task import Combine, MapChunks, MapFiles, Outcome, Reduce, SurveyPiece, Task
from amr._storage.temporary import temp_folder


def execute(task: Task, program: Program, codec: Codec, gauge: Gauge) -> Outcome | Error:
    """An error is returned, not raised, so that it travels as an outcome does."""
    guard = Guard(program.steps[task.step], codec, gauge, task.timed_out)
    temp_folder.set(program.space.folder)
    began, cpu = time.perf_counter(), time.thread_time()
    try:
        with guard.counting(), _reads(task, program) as reads:
            outcome = _run(task, program, guard)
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


def _run(task: Task, program: Program, guard: Guard) -> Outcome:
    match action := task.action:
        case Reduce():
            return run_reduce(task, action, program.space, guard)
        case Combine():
            return run_combine(action, guard)
        case SurveyPiece(piece):
            survey = reader_for(guard.step.reading).survey(piece, guard.gauge)
            return Outcome(guard.tally, [], survey)
    return action(task, program, guard) if callable(action) else run_map(task, program.space, guard)
