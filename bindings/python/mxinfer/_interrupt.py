"""Lets Ctrl-C cancel a long call."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from . import _native
from ._handle import Handle


def call_interruptibly(function: Callable[..., Any], session: Handle, *arguments: object) -> Any:
    """Python handles signals only on the main thread and between calls, so that thread waits while
    another makes the call. An interrupt leaves the session usable."""
    if threading.current_thread() is not threading.main_thread():
        return function(session, *arguments)

    outcome: Future[Any] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(session, *arguments))
            except Exception as error:
                outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="mxinfer").start()
        wait([outcome])
    except BaseException:
        if not outcome.cancel():
            _native.mx_session_cancel(session)
            wait([outcome])
            _native.forget_cancel(session)
        raise
    return outcome.result()
