"""The way to a table's database: its URL, transactions, and errors that never show the password.

All of it blocks.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from amr._base.errors import Error, brief, visible
from amr._model.target import SqlTable


class Database:
    def __init__(self, target: SqlTable) -> None:
        """It makes no connection yet."""
        self._table = target.table
        self._running: Any = None  # the driver's connection, during a transaction
        self._secrets: list[str] = []
        try:
            url = sa.make_url(target.url)
        except (sa.exc.ArgumentError, ValueError):
            url = None
        if url is None or "@" in (url.host or ""):
            raise self.error(
                "its URL is not like sqlite:///a.db or postgresql://user:password@host/database, "
                "with %40 for an @ in the password"
            )
        self._secrets = [str(it) for it in (url.password, url.query.get("password")) if it]
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.address: object = url.host, url.port, url.database
        if self.is_sqlite:
            if url.database in (None, "", ":memory:"):
                raise self.error("a database in memory would be lost; use sqlite:///a.db")
            self.address = os.path.realpath(url.database)
            url = url.set(query={"timeout": "30", **url.query})  # for another writer's turn
        elif url.drivername.startswith("postgresql") and "pg8000" not in url.drivername:
            url = url.set(query={"connect_timeout": "10", **url.query})
        with self._explained():
            if url.get_dialect().is_async:
                raise self.error(f"it is written on a thread; leave +{url.get_driver_name()} out")
            self._engine = sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)

    def close(self) -> None:
        self._engine.dispose()

    def interrupt(self) -> None:
        with suppress(Exception):  # it has just ended, or its driver cannot do this
            self._running.interrupt() if self.is_sqlite else self._running.cancel()

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[sa.Connection]:
        with self._explained(), self._engine.begin() as db:
            self._running = db.connection.driver_connection
            if self.is_sqlite:  # whose driver would leave reads and definitions outside it
                db.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            try:
                yield db
            finally:
                self._running = None

    def check_names(self, names: Iterable[str]) -> None:
        longest = self._engine.dialect.max_identifier_length
        for name in names:
            if not 0 < len(name.encode(errors="replace")) <= longest or "\0" in name:
                raise self.error(f"a name must have 1 to {longest} bytes and no NUL: {brief(name)}")

    def error(self, message: str) -> Error:
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return Error(f"table {brief(self._table)}: {message}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The library's error is not kept as a cause, since it may hold the password."""
        try:
            yield
            return
        except ImportError as error:
            message = f"its database's driver is not installed: {error}"
        except (sa.exc.SQLAlchemyError, UnicodeError, OverflowError) as error:
            message = " ".join(str(getattr(error, "orig", None) or error).split())
        raise self.error(visible(message)) from None
