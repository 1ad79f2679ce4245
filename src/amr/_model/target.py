"""What `amr.sync` keeps equal to a job's rows."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from amr._base.checks import check_type


class Target(Protocol):
    async def upsert(self, rows: list[dict[str, Any]], /) -> object: ...
    async def delete(self, keys: list[Any], /) -> object: ...


@dataclass(frozen=True)
class SqlTable:
    url: str = field(repr=False)
    table: str


def sql(url: str, table: str) -> SqlTable:
    """A table for `amr.sync`, in the database at a SQLAlchemy URL. It is made if need be.

    await amr.sync(job, to=amr.sql("sqlite:///report.db", "sales"))
    """
    if not isinstance(url, str):  # which is not shown, since it may hold a password
        raise TypeError(f"url must be text such as 'sqlite:///a.db', not a {type(url).__name__}")
    if not check_type("table", table, str, "a name") or "://" in table:
        raise ValueError("amr.sql takes the URL first, and then the name of a table")
    return SqlTable(url, table)
