"""A job's code and limits, as workers get them: once."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from amr._base.functions import is_async, name_of
from amr._fields.fields import Field
from amr._folds.fold import Fold
from amr._formats.writing import RowWriter
from amr._model.retry import Retry
from amr._model.sources import Reading
from amr._model.steps import Head, async_steps, for_workers, leading_count
from amr._model.tree import Tree
from amr._model.window import Window
from amr._operators.folding import sufficient_fields
from amr._runs.runs import Space
from amr._storage.opening import StorageOptions


class Step(NamedTuple):
    """What the tasks of one stage need."""

    mapper: Callable[[Any], Any] | None
    reducer: Callable[..., Any] | None
    combiner: Fold[Any] | None  # the reducer, if map tasks run its `add`
    tree: Tree[Any] | None  # if the reducer is its `combine`
    reading: Reading
    batch: int | None
    keyed: bool  # False where pairs are passed on as they come, without grouping
    partitions: int
    partitioner: Callable[[Any, int], int] | None
    sort_key: Callable[[Any], Any] | None
    window: Window | None
    retry: Retry
    timeout: float | None
    max_errors: int | None
    concurrency: int | Literal["auto"]
    endless: bool = False  # whether windows must close before the input ends
    budgeted: frozenset[str] = frozenset()  # the counters that a budget holds it to

    def without_async(self) -> "Step":
        """Async functions stay on the caller's loop, and so does the shape of a tree."""
        roles = [role for role in ("mapper", "reducer") if is_async(getattr(self, role))]
        reading = self.reading._replace(steps=for_workers(self.reading.steps))
        return self._replace(tree=None, reading=reading, **dict.fromkeys(roles, None))  # type: ignore[arg-type]

    def step_functions(self, in_caller: bool = False) -> list[Callable[..., Any]]:
        """Those of the source's steps that map tasks call, or else those that the caller does."""
        steps, has_tasks = self.reading.steps, self.mapper and not is_async(self.mapper)
        cut = leading_count(steps) if has_tasks else len(steps)
        some = steps[:cut] if in_caller else steps[cut:]
        return [step.function for step in some if not isinstance(step, Head)]

    def roles(self, in_caller: bool = False) -> list[tuple[str, Any]]:
        """Those functions, and then the mapper and the reducer, each with what errors call it."""
        steps = [("step", function) for function in self.step_functions(in_caller)]
        return [*steps, ("mapper", self.mapper), ("reducer", self.reducer)]

    @property
    def names(self) -> dict[str, str]:
        """What each phase is shown as. A map phase goes by its async steps, if it has any."""
        awaited = async_steps(self.reading.steps).values()
        mapping: list[object] = [step.function for step in awaited] or [self.mapper]
        phases: dict[str, list[object]] = {"map": mapping, "reduce": [self.reducer]}
        return {
            phase: ", ".join(map(name_of, its)) for phase, its in phases.items() if its != [None]
        }

    @property
    def reduces_on_loop(self) -> bool:
        return self.tree is not None or is_async(self.reducer)

    @property
    def fields(self) -> tuple[Field, ...] | None:
        """The fields that can stand for a record, if the kernel needs no more of one."""
        if self.batch or self.sort_key:
            return None
        return sufficient_fields(self.mapper, self.combiner)

    @property
    def guarded(self) -> bool:
        """Whether the job can outlive a failed call, which must then leave no trace."""
        return bool(self.retry.n or self.timeout) or self.max_errors != 0


class Program(NamedTuple):
    steps: dict[int, Step]  # by stage, of those that run on this executor
    space: Space
    writer: RowWriter | None = None
    storage_options: StorageOptions = None
    notes_reads: bool = False  # for a checkpoint
