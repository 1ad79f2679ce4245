"""`amr.table`: frames, and anything else that has `__arrow_c_stream__`, as blocks."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa

from amr._base.errors import InputError, brief
from amr._base.unloaded import is_a
from amr._fields.fields import Field
from amr._formats.arrow import ROWS, ROWS_OF_COLUMNS, ArrowBlock, needed_columns
from amr._formats.names import as_named
from amr._model.sources import Reading
from amr._storage.unreadable import Unreadable

Select = Callable[[list[str]], list[str]]


def table_blocks(frame: Any, reading: Reading, fields: Sequence[Field]) -> Generator[ArrowBlock]:
    """Slices that share the frame's memory. Given `fields`, they may hold no other columns."""
    names: list[str] = []

    def select(own: list[str]) -> list[str]:
        spelt = dict(zip(as_named(own, reading), own, strict=True))
        names[:] = needed_columns(spelt, fields)
        return [spelt[name] for name in names]

    row = 1
    try:
        for batch in batches_of(frame, ROWS_OF_COLUMNS if fields else ROWS, select):
            yield ArrowBlock(batch.rename_columns(names), None, row)
            row += len(batch)
    except Unreadable as error:
        raise InputError(str(error)) from None
    except Exception as error:
        raise InputError(f"reading the {type(frame).__name__} raised {error!r}") from error


def batches_of(frame: Any, rows: int, select: Select = list) -> Iterator[Any]:
    """Slices of up to `rows`, with the columns that `select` picks from their names."""
    if is_a(frame, "pandas", "DataFrame"):
        frame = _from_pandas(frame, select)
    with pa.RecordBatchReader.from_stream(frame) as stream:
        names = select(_distinct(stream.schema.names))
        for batch in stream:
            # A dictionary is shared by the slices, so it is converted just once.
            arrays = [batch.column(name) for name in names]
            arrays = [without_views(it) if "dictionary" in str(it.type) else it for it in arrays]
            for start in range(0, len(batch), rows):
                slices = [without_views(array[start : start + rows]) for array in arrays]
                yield pa.RecordBatch.from_arrays(slices, names)


def without_views(array: Any) -> Any:
    """A slice of views holds on to a whole column, and few of pyarrow's functions take one."""
    kind = _plain_type(array.type)
    return array if kind == array.type else pa.concat_arrays([array]).cast(kind)


def _plain_type(kind: Any) -> Any:
    if "_view" not in str(kind):
        return kind
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_plain_type(kind.value_type))
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def _from_pandas(frame: Any, select: Select) -> Any:
    """An index is a column if it has a name that no column has. NaN is missing, as in pandas."""
    labels = _distinct(list(map(str, frame.columns)))
    columns = {name: frame.iloc[:, at] for at, name in enumerate(labels)}
    levels = {
        str(name): frame.index.get_level_values(at)
        for at, name in enumerate(frame.index.names)
        if name is not None
    }
    columns, arrays = levels | columns, {}
    for name in select(list(columns)):  # only these, since converting may copy, or fail
        try:
            arrays[name] = pa.array(columns[name], from_pandas=True)
        except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
            raise ValueError(f"Arrow cannot hold the column {brief(name)}: {error}") from None
    return pa.table(arrays)


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError(f"two columns are called {brief(max(names, key=names.count))}")
    return names
