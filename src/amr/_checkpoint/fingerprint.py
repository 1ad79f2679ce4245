"""A description of user code that stays the same between runs for as long as the code does."""

from amr._checkpoint.names1 import describe

__all__ = ["describe"]
