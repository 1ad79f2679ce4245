"""The one function that runs a task, on a thread, in a worker process or on a cluster."""

import time

from amr._model.counters import current_counters
from amr._model.errors import Error, Halt, caused_by
from amr._model.gauge import BYTES, Gauge
from amr._operators.guard import Guard
from amr._operators.mapping import run_map
from amr._operators.program import Runtime
from amr._operators.reducing import run_merge, run_reduce
from amr._operators.task import MergeRuns, Outcome, Reduce, SurveyPiece, Task, Write
from amr._operators.writing import run_write
from amr._readers.reader import reader_for


def execute(task: Task, runtime: Runtime, gauge: Gauge) -> Outcome | Error:
    """An error is returned, not raised, so that it travels as an outcome does."""
    step = runtime.program.steps[task.step]
    guard = Guard(step, gauge, task.timed_out)
    token = current_counters.set(guard.stats.counters)
    try:
        match task.action:
            case Reduce(partition):
                return run_reduce(task, partition, runtime, guard)
            case MergeRuns():
                return run_merge(task, runtime, guard)
            case SurveyPiece(piece):
                return Outcome(guard.stats, [], reader_for(step.reading).survey(piece, gauge))
            case Write() as target:
                return run_write(task, target, runtime, guard)
            case _:
                began = time.perf_counter()
                outcome = run_map(task, runtime, guard)
                outcome.stats.bytes = gauge[BYTES]
                return outcome._replace(seconds=time.perf_counter() - began)
    except Halt as halt:
        return halt.error
    except Error as error:
        return error
    except Exception as error:  # a value that cannot be unpickled, say, or no memory
        return caused_by(Error(f"a task failed: {type(error).__name__}: {error}"), error)
    finally:
        current_counters.reset(token)
