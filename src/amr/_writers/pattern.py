"""Names with `{partition}` in them."""

import re

_PLACEHOLDER = re.compile(r"\{partition(?::([^{}]*))?\}")
_MAX_PARTITIONS = 65536


def is_pattern(to: str) -> bool:
    specs = _PLACEHOLDER.findall(to)
    for spec in specs:
        if not re.fullmatch(r"(0>?[1-9]\d?)?d?", spec):
            raise ValueError(
                f"{{partition:{spec}}} cannot number files; write {{partition}}, "
                "or {partition:05d} for leading zeros"
            )
    return bool(specs)


def numbered(pattern: str, number: int) -> str:
    return _PLACEHOLDER.sub(lambda found: format(number, found[1] or ""), pattern)


def fixed_part(pattern: str) -> str:
    """What comes before the first number."""
    return _PLACEHOLDER.split(pattern)[0]


def number_in(name: str, pattern: str) -> int | None:
    """The partition for which the pattern gives exactly this name, if there is one."""
    rest = name.removeprefix(fixed_part(pattern))
    digits = rest[: len(rest) - len(rest.lstrip("0123456789"))]
    numbers = (int(digits[: end + 1]) for end in range(len(digits)))
    return next((n for n in numbers if n < _MAX_PARTITIONS and numbered(pattern, n) == name), None)
