"""Finding the columns that a job names among those that a file has."""

from collections.abc import Collection, Sequence

from amr._base.errors import brief
from amr._fields.fields import among
from amr._model.sources import Reading
from amr._storage.unreadable import Unreadable


def as_named(names: Sequence[str], reading: Reading) -> tuple[str, ...]:
    """A file's names, spelt as the job spells them if they differ in case or outer spaces.

    The command line may also call a column by its position from 1.
    """
    own, wanted = list(names), (*reading.wanted, *reading.parameters)
    for name in wanted:
        if name in own:
            continue
        alike = [at for at, other in enumerate(names) if is_alike(name, other)]
        if name in reading.called and name.isdecimal() and int(name) <= len(names):
            alike = [int(name) - 1]
        if alike[1:]:
            one, other = (brief(names[at]) for at in alike[:2])
            raise Unreadable(f"{name!r} could be {one} or {other}; spell it as the file does")
        if alike:
            if own[alike[0]] in wanted:
                raise Unreadable(f"{own[alike[0]]!r} and {name!r} are one column; use one name")
            own[alike[0]] = name
    return tuple(own)


def is_alike(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()


def no_column(name: str, present: Collection[str], fix: str = "") -> Unreadable:
    guess, listed = among(repr(name), list(map(brief, present)))
    return Unreadable(f"there is no column {name!r}{guess}; {fix}the columns are: {listed}")
