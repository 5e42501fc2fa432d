"""One sequence of tokens."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._chat import Conversation, Message, request_json
from ._errors import BusyError, ClosedError
from ._fork import reset_in_forked_children
from ._handle import Handle, Resource
from ._interrupt import call_interruptibly
from ._options import Sampling, milliseconds, sampling_struct
from ._step_queue import StepQueue
from ._token import Token, to_token
from ._values import (
    Ids,
    Path,
    buffer_array,
    buffer_bytes,
    choose,
    int32_array,
    text_flags,
    to_record,
    utf8,
    view,
)

if TYPE_CHECKING:
    from ._model import Model, ModelInfo

_POOLINGS = {"mean": _native.MX_POOLING_MEAN, "none": _native.MX_POOLING_NONE}
_BUSY = "the session is in use by another thread or task"
# A step with no more input than this ends soon enough for Ctrl-C to wait for it.
_SHORT_INPUT = 16


@dataclass(frozen=True)
class SessionInfo:
    """Counts of a session's tokens."""

    tokens: int
    answer_tokens: int
    """The last ones, which steps have chosen."""
    reused_tokens: int
    """Those that came from the prefix cache instead of being run."""


class Session(Resource):
    """One sequence of tokens, for one thread or task at a time.

    Iterating over it, with `for` or `async for`, generates an answer. Steps of different sessions
    that are pending at the same time run as one batch.
    """

    _queue: StepQueue | None
    _unrun_input: int

    def __init__(
        self,
        model: "Model",
        *,
        trace_routing: bool = False,
        tenant: str = "",
        **sampling: Unpack[Sampling],
    ) -> None:
        """`trace_routing` keeps each token's experts, for `trace`. Only sessions with the same
        `tenant` reuse one another's prefixes."""
        queue = model._step_queue()
        options = _native.mx_session_options()
        options.trace_routing, options.tenant = trace_routing, utf8(tenant)
        self._open(_native.mx_session_create(model._handle, options), queue, model.info)
        if sampling:
            self.set_sampling(**sampling)

    def fork(self) -> Self:
        """Gives a session in the same state. The two share KV memory until they differ."""
        fork = type(self).__new__(type(self))
        with self._claim() as handle:
            fork._open(_native.mx_session_fork(handle, 0), self._queue, self._info)
        fork._unrun_input = self._unrun_input
        return fork

    def save(self, path: Path) -> None:
        """Writes the tokens, KV cache, sampling settings and the answer's state, atomically."""
        with self._claim() as handle:
            _native.mx_session_save(handle, path)

    def restore(self, path: Path) -> None:
        """Replaces all of those with a saved session's. If that fails, nothing changes."""
        with self._claim() as handle:
            _native.mx_session_restore(handle, path)
            self._unrun_input = self._info.context_length  # any amount may be pending

    def set_sampling(self, **sampling: Unpack[Sampling]) -> None:
        """Replaces all sampling settings, and starts the random draws anew."""
        with self._claim() as handle:
            _native.mx_session_set_sampling(handle, sampling_struct(sampling))

    def set_timeout(self, seconds: float | None) -> None:
        """Makes each later step, evaluation and score raise TimedOutError after this long."""
        with self._claim() as handle:
            _native.mx_session_set_timeout(handle, milliseconds(seconds or 0))

    def append(
        self, prompt: str | Ids, *, parse_control: bool = False, bos: bool | None = None
    ) -> None:
        """Adds text or ids, which the next step runs.

        In text, names such as "[INST]" become control tokens only with `parse_control`. By default
        BOS goes in front of the session's first text, if the tokenizer's sequences start with it.
        """
        with self._claim() as handle:
            data = utf8(prompt) if isinstance(prompt, str) else int32_array(prompt)
            if isinstance(data, bytes):
                flags = text_flags(parse_control, bos)
                _native.mx_session_append_text(handle, data, len(data), flags)
            else:
                _native.mx_session_append_ids(handle, data, len(data))
            self._unrun_input += len(data)

    def set_chat(self, conversation: Conversation) -> None:
        """Replaces the tokens with a conversation, whose reply the next steps give.

        Tokens that stay the same are not run again, so give the whole conversation at each turn.
        """
        data = request_json(conversation)
        with self._claim() as handle:
            _native.mx_session_set_chat(handle, data, len(data))
            self._unrun_input += len(data)

    @property
    def reply(self) -> Message:
        """The assistant's message so far, with any tool calls, for the next turn's messages."""
        with self._claim() as handle:
            message: Message = json.loads(buffer_bytes(_native.mx_session_get_reply(handle)))
        return message

    @property
    def info(self) -> SessionInfo:
        """How many tokens there are, and where they came from."""
        info = _native.mx_session_info()
        with self._claim() as handle:
            _native.mx_session_get_info(handle, info)
        return to_record(SessionInfo, info)

    def end_source(self, first_id: int | None = None) -> None:
        """Ends an encoder's source. The decoder starts with `first_id`, or the checkpoint's own."""
        with self._claim() as handle:
            _native.mx_session_end_source(handle, -1 if first_id is None else first_id)

    def step(self) -> Token:
        """Runs the pending input, then chooses the next token and appends it."""
        handle = self._handle
        if not self._in_use.acquire(False):
            raise BusyError(_BUSY)
        try:
            if self._unrun_input > _SHORT_INPUT:
                fields = call_interruptibly(_native.mx_session_step, handle)
            else:
                fields = _native.mx_session_step(handle)
            self._unrun_input = 0
            return to_token(fields)
        finally:
            self._in_use.release()

    async def step_async(self) -> Token:
        """Like `step`, but lets the event loop run. Cancelling the task cancels the step."""
        queue, handle, in_use = self._queue, self._handle, self._in_use
        if queue is None:
            raise ClosedError("this Session is closed")
        if not in_use.acquire(False):
            raise BusyError(_BUSY)
        try:
            step = queue.submit(handle)
            try:
                token = await step.future
            except asyncio.CancelledError:
                _native.mx_session_cancel(handle)
                await step.wait_until_handed_back()
                _native.forget_cancel(handle)
                raise
            self._unrun_input = 0
            return token
        finally:
            in_use.release()

    def __iter__(self) -> Iterator[Token]:
        """Steps until the answer ends."""
        while not (token := self.step()).finish:
            yield token
        yield token

    async def __aiter__(self) -> AsyncIterator[Token]:
        """Steps until the answer ends, with no thread of its own."""
        while not (token := await self.step_async()).finish:
            yield token
        yield token

    def evaluate(self) -> None:
        """Runs the pending input and chooses nothing: for reading `logits`."""
        with self._claim() as handle:
            call_interruptibly(_native.mx_session_evaluate, handle)
            self._unrun_input = 0

    def score(self, ids: Ids) -> NDArray[np.float32]:
        """Appends `ids`, and gives the log-probability of each after all that precedes it."""
        array = int32_array(ids)
        logprobs = np.empty(len(array), np.float32)
        with self._claim() as handle:
            call_interruptibly(_native.mx_session_score, handle, array, len(array), logprobs)
        return logprobs

    def embed(self, pooling: Literal["mean", "none"] = "mean") -> NDArray[np.float32]:
        """Gives the encoder's output for the source: its mean, or a row for each token."""
        with self._claim() as handle:
            buffer = call_interruptibly(
                _native.mx_session_embed, handle, choose(_POOLINGS, pooling)
            )
        values = buffer_array(buffer, np.float32)
        return values if pooling == "mean" else values.reshape(-1, self._info.hidden_size)

    @property
    def logits(self) -> NDArray[np.float32]:
        """A read-only view of the latest logits. The next step overwrites it."""
        with self._claim() as handle:
            address, count = _native.mx_session_get_logits(handle)
            return view(handle, address, count, np.float32)

    @property
    def tokens(self) -> NDArray[np.int32]:
        """A copy of every id so far."""
        with self._claim() as handle:
            address, count = _native.mx_session_get_tokens(handle)
            return view(handle, address, count, np.int32).copy()

    def top_logprobs(self, count: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Gives the likeliest ids under `logits`, best first, and their log-probabilities."""
        ids, logprobs = np.empty(count, np.int32), np.empty(count, np.float32)
        with self._claim() as handle:
            _native.mx_session_get_top_logprobs(handle, count, ids, logprobs)
        return ids, logprobs

    def trace(self, position: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Gives a token's experts, best first, and their weights: a row for each sparse layer."""
        shape = (self._info.sparse_layers, self._info.experts_per_token)
        experts, weights = np.empty(shape, np.int32), np.empty(shape, np.float32)
        with self._claim() as handle:
            _native.mx_session_get_trace(handle, position, experts.size, experts, weights)
        return experts, weights

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        with self._claim() as handle:
            _native.mx_session_rewind(handle, length)
            if self._info.sliding_window:  # what it has freed must be run again
                self._unrun_input += length

    def cancel(self) -> None:
        """Makes the call in progress, or else the next, raise CancelledError. For any thread."""
        _native.mx_session_cancel(self._handle_if_open or 0)

    def close(self) -> None:
        """Cancels a call in progress, and frees the session once no array views its logits."""
        self.cancel()
        super().close()
        self._queue = None

    def _open(self, address: int, queue: StepQueue | None, model_info: "ModelInfo") -> None:
        self._handle_if_open = Handle(address, _native.mx_session_free)
        self._queue = queue
        self._info = model_info
        # The library has its own such guard, but that ends before a result has been copied.
        self._in_use = threading.Lock()
        self._unrun_input = 0
        reset_in_forked_children(self)

    def _reset_after_fork(self) -> None:
        self._in_use = threading.Lock()

    @contextmanager
    def _claim(self) -> Iterator[Handle]:
        handle = self._handle
        if not self._in_use.acquire(False):
            raise BusyError(_BUSY)
        try:
            yield handle
        finally:
            self._in_use.release()
