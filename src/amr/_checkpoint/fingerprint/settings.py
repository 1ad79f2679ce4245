"""The settings of a library's client: what it sends, and where. The rest is live, or secret."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from amr._checkpoint.secrets import is_incidental, is_incidental_field, without_credentials

_SETTING = re.compile(
    r"(^|_)(ur[il]|endpoint|host|port|region|location|headers|params|query|model|deployment"
    r"|api_base|api_version|project|organization|database|db|dsn)(_name|_id)?$"
)
_HOLDER = re.compile(r"(^|_)(client|config|options|meta|session|settings|pool|kwargs|endpoint)$")
_DEPTH = 3  # of holders within a client
_SCALARS = bool, int, float, bytes
_OF_THE_INSTALLATION = "accept-encoding", "lc_versions"
_LEFT_OUT: Any = object()


def settings_of(fields: dict[str, Any], is_client: bool, depth: int = 0) -> dict[str, Any]:
    """From its fields. A client's public ones all count; others do if named as settings."""
    found = {}
    for field, value in fields.items():
        name = field.strip("_")
        if value is None or is_incidental_field(name, value):
            continue
        counts = _SETTING.search(name) or (is_client and field == name)
        if counts and (plain := _plain(value)) is not _LEFT_OUT:
            found[name] = plain
        elif _HOLDER.search(name) and depth < _DEPTH:
            inner = value if type(value) is dict else {}
            with suppress(AttributeError):
                inner = object.__getattribute__(value, "__dict__")
            inner = {key: it for key, it in dict(inner).items() if type(key) is str}
            found |= {
                f"{name}.{key}": it for key, it in settings_of(inner, False, depth + 1).items()
            }
    return dict(sorted(found.items()))


def without_incidentals(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of any other object of a library's, such as a model that holds a client."""
    return {
        name: _table(value, lambda it: it) if _is_table(name, value) else value
        for name, value in fields.items()
        if not is_incidental_field(name, value)
    }


def _is_table(name: str, value: Any) -> bool:
    return type(value) is dict and (name == "metadata" or _SETTING.search(name) is not None)


def _plain(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if value is None or kind in _SCALARS or issubclass(kind, Enum):
        return value
    if issubclass(kind, str) or kind.__name__ in ("URL", "Url"):
        return without_credentials(str(value))
    if kind.__name__ == "QueryParams":  # a name may have several values
        return {name: value.get_list(name) for name in value if not is_incidental(name)}
    if depth < 8 and kind in (list, tuple):
        return [it for item in value if (it := _plain(item, depth + 1)) is not _LEFT_OUT]
    if depth < 8 and issubclass(kind, Mapping):
        return _table(value, lambda item: _plain(item, depth + 1))
    return _LEFT_OUT


def _table(table: Mapping[Any, Any], convert: Callable[[Any], Any]) -> dict[Any, Any]:
    found = {}
    for key, value in list(table.items()):
        name = str(key).lower()
        if name == "user-agent":  # which has the versions of packages
            value = re.sub(r"(?<=[/ ])\d[\w.]*", "", str(value))
        if name in _OF_THE_INSTALLATION or is_incidental(name):
            continue
        if (converted := convert(value)) is not _LEFT_OUT:
            found[str(key) if isinstance(key, str) else key] = converted
    return found
