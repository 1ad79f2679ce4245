"""`amr count` of JSON lines in formats 1 and 2, where a record that lacked a field was an error."""

from amr._base.identity import KNOWN, known_as
from amr._checkpoint.editions import Subject
from amr._checkpoint.migration.stored import OldSplit
from amr._fields.fields import By


@known_as("ByPresent", lambda it: {"fields": it.fields})
class _ByPresent(By):
    """Its mapper, of which a digest has only the name and the fields."""


def _is_todays(mapper: object) -> bool:
    return type(mapper) in KNOWN and KNOWN[type(mapper)][0] == "ByText"


def former_subjects(subject: Subject) -> list[Subject]:
    if not _is_todays(mapper := subject.roots.get("the mapper")):
        return [subject]
    assert isinstance(mapper, By)
    roots = {**subject.roots, "the mapper": _ByPresent(mapper.fields)}
    return [subject, subject._replace(roots=roots)]


def convert_split(old: OldSplit) -> str | None:
    skipped = any("there is no field" in message for message, _ in old.saved["errors"])
    return "it skipped records that count now" if skipped and _is_todays(old.step.mapper) else None
