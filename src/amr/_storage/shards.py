"""Names with `{partition}` in them."""

import re

_PLACEHOLDER = re.compile(r"\{partition(?::([^{}]*))?\}")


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
