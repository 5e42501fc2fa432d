"""Ownership of the library's objects."""

from collections.abc import Callable
from typing import NoReturn, Self

from ._errors import ClosedError


class Handle(int):
    """An address that is freed with its last reference.

    A call in progress and an array that views the object each hold one, so closing is always safe.
    """

    _free: Callable[[int], None]

    def __new__(cls, address: int, free: Callable[[int], None]) -> Self:
        handle = super().__new__(cls, address)
        handle._free = free
        return handle

    def __del__(self) -> None:
        self._free(self)


class Resource:
    """Holds a handle until it is closed, by `close` or a `with` block, or collected."""

    _handle_if_open: Handle | None = None

    @property
    def _handle(self) -> Handle:
        handle = self._handle_if_open
        if handle is None:
            raise ClosedError(f"this {type(self).__name__} is closed")
        return handle

    @classmethod
    def _adopt(cls, handle: Handle) -> Self:
        resource = cls.__new__(cls)
        resource._handle_if_open = handle
        return resource

    def close(self) -> None:
        """Frees the memory once nothing else uses it. Safe at any time, and more than once."""
        self._handle_if_open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied")
