"""Steps for asyncio: one mx_queue and at most one thread serve all of a model's streams."""

import asyncio
import contextlib
import threading
from collections import defaultdict

from . import _native
from ._errors import Error
from ._fork import reset_in_forked_children
from ._handle import Handle
from ._token import Token, to_token

_CAPACITY = 1 << 16
_IDLE_SECONDS = 1


class Step:
    """A submitted step. It keeps its session alive until the queue hands it back."""

    __slots__ = ("future", "session")

    def __init__(self, session: Handle) -> None:
        self.session: Handle | None = session
        self.future: asyncio.Future[Token] = asyncio.get_running_loop().create_future()

    async def wait_until_handed_back(self) -> None:
        """For after `future` has been cancelled. It outlasts any further cancel."""
        loop = self.future.get_loop()
        while self.session is not None:
            self.future = loop.create_future()
            with contextlib.suppress(asyncio.CancelledError, Error):
                await self.future


_Results = list[tuple[Step, Token | Error]]


def _deliver(results: _Results) -> None:
    for step, result in results:
        step.session = None
        if step.future.cancelled():
            continue
        if isinstance(result, Error):
            step.future.set_exception(result)
        else:
            step.future.set_result(result)


class StepQueue:
    _receiving: bool

    def __init__(self, model: Handle) -> None:
        self._handle = Handle(_native.mx_queue_create(model, _CAPACITY), _native.mx_queue_free)
        self._start_empty()
        reset_in_forked_children(self)

    def submit(self, session: Handle) -> Step:
        step = Step(session)
        with self._lock:
            if not self._receiving:
                threading.Thread(target=self._receive, name="mxinfer", daemon=True).start()
                self._receiving = True
            _native.submit_one(self._handle, session)
            self._steps[session] = step
            if len(self._steps) == 1:
                self._submitted.notify()
        return step

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._submitted = threading.Condition(self._lock)
        self._steps: dict[int, Step] = {}
        self._receiving = False

    def _reset_after_fork(self) -> None:
        for step in self._steps.values():
            step.session = None  # or cancelling its task would wait for ever
        self._start_empty()

    def _receive(self) -> None:
        while self._await_steps():
            self._hand_back_finished()

    def _await_steps(self) -> bool:
        with self._lock:
            self._receiving = bool(self._submitted.wait_for(lambda: self._steps, _IDLE_SECONDS))
            return self._receiving

    def _hand_back_finished(self) -> None:
        """Wakes each event loop once for all of its steps that have finished."""
        results: dict[asyncio.AbstractEventLoop, _Results] = defaultdict(list)
        (session, failure), fields = _native.mx_queue_wait(self._handle, -1)
        with self._lock:
            while session:
                step = self._steps.pop(session)
                results[step.future.get_loop()].append((step, failure or to_token(fields)))
                (session, failure), fields = _native.poll_queue(self._handle)
        for loop, own_results in results.items():
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(_deliver, own_results)
