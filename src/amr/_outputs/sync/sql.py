"""A table in a database, with its digests beside it in the table `amr_digests`.

Each batch of rows is one transaction with its digests, so the two agree whenever a run stops. A
digest counts only while its row is there, so a table that was emptied or dropped is filled again.
Rows are found through a unique index, not a primary key, since a part of a key may be null.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any

import sqlalchemy as sa

from amr._base.errors import Error
from amr._model.target import SqlTable
from amr._outputs.sync.database import Database
from amr._outputs.sync.edits import digest_of_values, unrounded, would_change
from amr._outputs.sync.replica import BATCH, KEY_NAMES, Entry, Replica
from amr._outputs.sync.sql_types import Type, converter, holds, type_for
from amr._rows.shape import Row
from amr._rows.survey import Column, Survey

_DIGESTS = sa.Table(
    "amr_digests",
    sa.MetaData(),
    sa.Column("target", sa.Text, primary_key=True),
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("digest", sa.LargeBinary),
    sqlite_with_rowid=False,
)


class SqlReplica(Replica):
    def __init__(self, target: SqlTable, key: Sequence[str]) -> None:
        """It blocks."""
        super().__init__(key)
        self._database = database = Database(target)
        self._table_name, self._is_sqlite = target.table, database.is_sqlite
        self._table_id = target.table.lower() if self._is_sqlite else target.table
        identity = repr((database.address, self._table_id))
        self.name = blake2b(identity.encode(), digest_size=16).hexdigest()
        self._index = f"amr_{blake2b(self._table_id.encode(), digest_size=8).hexdigest()}"
        self._mine = _DIGESTS.c.target == self._table_id
        self._types: dict[str, Type] = {}  # of the table as it is; none if there is no table
        self._wanted: dict[str, Type] = {}  # and as the rows need it

    def open(self) -> None:
        with self._database.transaction() as db:
            self._database.check_names([self._table_name])
            self._reflect(db)

    def close(self) -> None:
        self._database.close()

    def interrupt(self) -> None:
        self._database.interrupt()

    def _reflect(self, db: sa.Connection) -> None:
        schema, name = sa.inspect(db), self._table_name
        self._types, self._is_ours, self._is_indexed, self._has_digests = {}, False, False, False
        if not schema.has_table(name):
            return
        self._types = {it["name"]: it["type"] for it in schema.get_columns(name)}
        indexes = [it for it in schema.get_indexes(name) if it["unique"]]
        unique: list[Any] = [
            it["column_names"] for it in (*indexes, *schema.get_unique_constraints(name))
        ]
        if missing := [it for it in self.key if it not in self._types]:
            raise self._database.error(f"it has no column {missing[0]!r}, only {list(self._types)}")
        for type in self._types.values():
            if isinstance(type, sa.JSON):
                type.none_as_null = True
            elif isinstance(type, sa.Uuid):
                type.as_uuid = False
        primary = schema.get_pk_constraint(name)["constrained_columns"]
        self._is_indexed = any({*it} == {*self.key} for it in [*unique, primary])
        self._is_ours = any(it["name"] == self._index for it in indexes)
        self._table = self._table_of(self._types)
        if schema.has_table(_DIGESTS.name):
            query = sa.select(_DIGESTS.c.digest).where(self._mine, _DIGESTS.c.key == KEY_NAMES)
            names = db.scalar(query)
            if (
                names not in (None, self.key_digest)
                and db.execute(self._table.select().limit(1)).first()
            ):
                raise self._database.error(
                    f"it was synced by another key than {list(self.key)}; drop it"
                )
            # With no index it was made anew by someone else, and its rows are not amr's.
            self._has_digests = names == self.key_digest and self._is_indexed

    def _table_of(self, types: dict[str, Type]) -> sa.Table:
        """Columns are known by number, so that no name from data is that of a parameter."""
        self._columns = {
            name: sa.Column(name, type, key=f"c{n}", quote=True)
            for n, (name, type) in enumerate(types.items())
        }
        return sa.Table(self._table_name, sa.MetaData(), *self._columns.values(), quote=True)

    def entries(self) -> Iterator[Entry]:
        """One cell that cannot be read, such as a date that is none, puts all rows in doubt."""
        try:
            yield from self._entries(reads_cells=True)
        except (Error, ValueError, TypeError, OverflowError):
            yield from self._entries(reads_cells=False)

    def _entries(self, reads_cells: bool) -> Iterator[Entry]:
        with self._database.transaction() as db:
            self._reflect(db)
            if not self._types:
                return
            reads_cells &= self._has_digests  # or else all rows are written anyway
            read = {
                name: column if name in self.key else unrounded(column)
                for name, column in self._columns.items()
                if reads_cells or name in self.key
            }
            query = sa.select(*read.values()).execution_options(yield_per=BATCH)
            with db.execute(query) as found:
                for cells in found:
                    row = dict(zip(read, cells, strict=True))
                    values = self.values_of(row) if reads_cells else b""
                    yield Entry(self.key_of(row), {it: row[it] for it in self.key}, None, values)
            if self._has_digests:
                digests = sa.select(_DIGESTS.c.key, _DIGESTS.c.digest)
                digests = digests.where(self._mine, _DIGESTS.c.key != KEY_NAMES)
                for key, digest in db.execute(digests.execution_options(yield_per=BATCH)):
                    yield Entry(key, {}, digest)

    def values_of(self, row: Row) -> bytes:
        return digest_of_values(row)

    def fit(self, survey: Survey, has_all_columns: bool) -> None:
        found, types = survey.fields, self._types
        self._database.check_names(found)
        if types and (found.keys() - types or (has_all_columns and types.keys() - found)):
            raise self._database.error(
                f"its columns are {list(types)}, but the rows have {list(found)}; "
                "alter it, drop it or use another"
            )
        self._given = list(found)
        self._wanted = types | {name: self._type(name, values) for name, values in found.items()}
        converters = {
            name: converter(self._wanted[name], it, self._is_sqlite) for name, it in found.items()
        }
        self._converters = {name: it for name, it in converters.items() if it}

    def _type(self, name: str, values: Column) -> Type:
        """In a table that amr made, a column changes type where that loses nothing."""
        best = type_for(values, name in self.key, self._is_sqlite)
        type = self._types.get(name, best)
        may_change = self._is_ours and name not in self.key
        if may_change and isinstance(type, sa.String) and not isinstance(best, sa.String):
            with (
                self._database.transaction() as db
            ):  # it may be text only for want of a value to go by
                query = sa.select(1).where(self._columns[name].is_not(None)).limit(1)
                type = type if db.execute(query).first() else best
        elif may_change and isinstance(type, sa.Integer) and holds(sa.Numeric(), values, False):
            wider = sa.Text() if self._is_sqlite else sa.Numeric()
            type = type if holds(type, values, self._is_sqlite) else wider
        if not holds(type, values, self._is_sqlite):
            seen = " and ".join(shown for _, shown in values.kinds.values())
            raise self._database.error(
                f"its column {name!r} is {type}, which cannot hold all of the rows' values, such "
                f"as {seen}; convert them, or alter or drop the table"
            )
        return type

    def stored(self, row: Row) -> Row:
        converted = {
            name: convert(value)
            for name, convert in self._converters.items()
            if (value := row.get(name)) is not None
        }
        return row | converted if converted else row

    async def create(self) -> None:
        if self._wanted and not (self._wanted == self._types and self._has_digests):
            await self._write(self._define)
            self._types, self._has_digests, self._is_indexed = self._wanted, True, True

    def _define(self, db: sa.Connection) -> None:
        if db.dialect.name == "postgresql":  # or two syncs might both make `amr_digests`
            db.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('amr_digests'))")
        table = self._table = self._table_of(self._wanted)
        if not self._types:
            table.create(db)
            self._is_ours = True
        if not self._is_indexed:
            name = self._index + ("" if self._is_ours else "_added")
            sa.Index(name, *(self._columns[it] for it in self.key), unique=True).create(db)
        for name, type in self._types.items():
            if type is not self._wanted[name]:
                self._retype(db, name)
        if not self._has_digests:
            _DIGESTS.create(db, checkfirst=True)
            db.execute(_DIGESTS.delete().where(self._mine))
            db.execute(_DIGESTS.insert().values((self._table_id, KEY_NAMES, self.key_digest)))

    def _retype(self, db: sa.Connection, name: str) -> None:
        quote = db.dialect.identifier_preparer.quote_identifier
        table, column, spare = map(quote, (self._table_name, name, self._index))
        type = self._wanted[name].compile(db.dialect)
        for statement in (
            f"ALTER TABLE {table} ADD COLUMN {spare} {type}",
            f"UPDATE {table} SET {spare} = CAST({column} AS {type}) WHERE {column} IS NOT NULL",
            f"ALTER TABLE {table} DROP COLUMN {column}",
            f"ALTER TABLE {table} RENAME COLUMN {spare} TO {column}",
        ):
            db.exec_driver_sql(statement)

    async def _write(self, change: Callable[[sa.Connection], object]) -> Any:
        def write() -> object:
            with self._database.transaction(writes=True) as db:
                return change(db)

        return await self.interruptibly(write)

    async def upsert(self, entries: list[Entry]) -> int:
        mended = 0
        if in_doubt := [it for it in entries if it.is_in_doubt]:
            mended = await self._write(partial(self._mend, in_doubt))
        if changed := [it for it in entries if not it.is_in_doubt]:
            await self._write(partial(self._upsert, changed))
        return mended + len(changed)

    async def delete(self, entries: list[Entry]) -> None:
        await self._write(partial(self._delete, entries))

    async def forget(self, keys: list[bytes]) -> None:
        await self._write(partial(self._forget, keys))

    def _mend(self, entries: list[Entry], db: sa.Connection) -> int:
        """A column that followed rows lack is left alone, since it may be someone else's."""
        columns = {name: self._columns[name] for name in self._given}
        compared = {f"same_{column.key}": column for column in columns.values()}

        def cells(entry: Entry) -> Row:
            stored = {column.key: entry.row.get(name) for name, column in columns.items()}
            return stored | dict(zip(compared, stored.values(), strict=True))

        statement = self._table.update().where(would_change(db, self._table_name, compared))
        return self._by_key(db, statement, entries, cells)

    def _upsert(self, entries: list[Entry], db: sa.Connection) -> None:
        def cells(entry: Entry) -> Row:
            return {column.key: entry.row.get(name) for name, column in self._columns.items()}

        def update(some: list[Entry]) -> int:
            return self._by_key(db, self._table.update(), some, cells)

        new, old = [it for it in entries if it.is_new], [it for it in entries if not it.is_new]
        if update(old) < len(old):  # someone has deleted rows meanwhile
            new += [entry for entry in old if not update([entry])]
        if new:
            db.execute(self._table.insert(), list(map(cells, new)))
        self._forget([entry.key for entry in entries], db)
        rows = [{"target": self._table_id, "key": it.key, "digest": it.digest} for it in entries]
        db.execute(_DIGESTS.insert(), rows)

    def _delete(self, entries: list[Entry], db: sa.Connection) -> None:
        self._by_key(db, self._table.delete(), entries, lambda _: {})
        self._forget([entry.key for entry in entries], db)

    def _forget(self, keys: list[bytes], db: sa.Connection) -> None:
        db.execute(_DIGESTS.delete().where(self._mine, _DIGESTS.c.key.in_(keys)))

    def _by_key(
        self,
        db: sa.Connection,
        statement: sa.Update | sa.Delete,
        entries: list[Entry],
        cells: Callable[[Entry], Row],
    ) -> int:
        """Gives the number of rows found. Keys go by where their nulls are, to use the index."""
        groups, count = defaultdict[tuple[str, ...], list[Row]](list), 0
        for entry in entries:
            key = {
                f"k{n}": it for n, it in enumerate(map(entry.row.get, self.key)) if it is not None
            }
            groups[tuple(key)].append(key | cells(entry))
        for given, rows in groups.items():
            tests = [
                self._columns[name] == (sa.bindparam(f"k{n}") if f"k{n}" in given else None)
                for n, name in enumerate(self.key)
            ]
            count += db.execute(statement.where(*tests), rows).rowcount
        return count
