"""A forked child inherits locks, but not the threads that would release them.

With new locks, a call in the child reaches the library, which refuses it and says why.
"""

import os
from typing import Protocol
from weakref import WeakSet


class _HasLocks(Protocol):
    def _reset_after_fork(self) -> None: ...


_owners: WeakSet[_HasLocks] = WeakSet()


def reset_in_forked_children(owner: _HasLocks) -> None:
    _owners.add(owner)


def _reset_all() -> None:
    for owner in _owners:
        owner._reset_after_fork()


os.register_at_fork(after_in_child=_reset_all)
