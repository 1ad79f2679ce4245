"""Settings of the caller's interpreter that change what user code computes."""

import pickle
import sys
from typing import NamedTuple, Self


class Interpreter(NamedTuple):
    recursion_limit: int
    int_digits: int
    decimal_context: bytes | None  # pickled, since loading it imports `decimal`
    decimal_is_usual: bool

    @classmethod
    def current(cls) -> Self:
        limits = sys.getrecursionlimit(), sys.get_int_max_str_digits()
        if "decimal" not in sys.modules:
            return cls(*limits, None, True)
        import decimal

        context = decimal.getcontext().copy()
        context.clear_flags()
        traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
        usual = decimal.Context(28, decimal.ROUND_HALF_EVEN, -999999, 999999, 1, 0, [], [*traps])
        return cls(*limits, pickle.dumps(context), repr(context) == repr(usual))

    def set_limits(self) -> None:
        """For the whole process."""
        sys.setrecursionlimit(self.recursion_limit)
        sys.set_int_max_str_digits(self.int_digits)

    def set_decimal_context(self) -> None:
        """For the current `contextvars` context."""
        if self.decimal_context and (not self.decimal_is_usual or "decimal" in sys.modules):
            import decimal

            decimal.setcontext(pickle.loads(self.decimal_context))
