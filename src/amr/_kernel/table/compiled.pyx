# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True, auto_pickle=False
"""The compiled kernel. Each `.pxi` file says at its top what it does, and which Python it must
agree with.

An object here belongs to one task, and so to one thread at a time: nothing is locked.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.datetime cimport (
    PyDate_CheckExact,
    PyDateTime_CheckExact,
    PyDelta_CheckExact,
    date_day,
    date_month,
    date_new,
    date_year,
    datetime_fold,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_new,
    datetime_second,
    datetime_tzinfo,
    import_datetime,
    timedelta_days,
    timedelta_microseconds,
    timedelta_new,
    timedelta_seconds,
)
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE, PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.float cimport DBL_MIN
from libc.math cimport copysign, fabs, frexp, isinf, isnan, ldexp, rint
from libc.stdint cimport INT64_MIN, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, qsort, realloc, strtod
from libc.string cimport memchr, memcmp, memcpy, memmove, memset, strchr, strlen
from posix.unistd cimport usleep

import datetime as dates
import decimal
import os
import pickle
from datetime import date, datetime, timedelta
from enum import Enum
from itertools import chain, compress
from math import nan
from types import GeneratorType, SimpleNamespace

from amr._kernel import messages
from amr._kernel.keys import encode_key as encode_rare_key
from amr._kernel.values import decode_decimal, encode_decimal, zone_name, zone_of
from amr._fields import numbers
from amr._fields.columns import Encoded, Numbers, Text
from amr._base.counters import add_counts
from amr._base.errors import Halt
from amr._base.gauge import pause
from amr._fields.fields import look_up, none_if_na
from amr._kernel.accumulators import SKIP, Row, accumulators_of
from amr._fields.instants import FORMS

import_datetime()
cdef object Decimal = decimal.Decimal, Written = numbers.Written, UTC = dates.UTC

include "buffer.pxi"
include "keys.pxi"
include "values.pxi"
include "numbers.pxi"
include "decimals.pxi"
include "times.pxi"
include "ordering.pxi"
include "blocks.pxi"
include "intake.pxi"
include "accumulators.pxi"
include "sums.pxi"
include "summaries.pxi"
include "states.pxi"
include "sinks.pxi"
include "sort.pxi"
include "table.pxi"
include "drain.pxi"
include "columns.pxi"
include "feed.pxi"
include "contenders.pxi"
include "encodings.pxi"
include "steps.pxi"
include "instants.pxi"
include "merge.pxi"
include "combine.pxi"
include "select.pxi"
include "finish.pxi"
include "results.pxi"
