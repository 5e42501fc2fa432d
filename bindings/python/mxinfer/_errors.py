"""An exception class for each mx_code."""

from . import _native


class Error(Exception):
    """The base of every failure that mx reports."""


class InvalidArgumentError(Error, ValueError):
    """An argument has a value that cannot be right."""


class NotFoundError(Error, FileNotFoundError):
    """A file, folder, tokenizer or device is missing."""


class FileError(Error, OSError):
    """A file cannot be read or written, or has changed while in use."""


class BadFileError(Error):
    """A file is damaged, or disagrees with another."""


class UnsupportedError(Error):
    """The input is valid, but not something that mx runs."""


class OutOfMemoryError(Error, MemoryError):
    """The memory limit or the machine's memory would be passed."""


class ContextFullError(Error):
    """The session has no room for more tokens."""


class CancelledError(Error):
    """The session was cancelled or closed during the call."""


class TimedOutError(Error, TimeoutError):
    """The call ran past the session's timeout."""


class BusyError(Error):
    """Another thread or task is using the session."""


class NumericError(Error, ArithmeticError):
    """The model produced NaN or infinity for this session."""


class DeviceError(Error):
    """A device failed."""


class InternalError(Error):
    """A fault in mx itself."""


class ClosedError(Error, ValueError):
    """The object was used after `close`."""


_CLASSES: dict[int, type[Error]] = {
    _native.MX_ERROR_INVALID_ARGUMENT: InvalidArgumentError,
    _native.MX_ERROR_NOT_FOUND: NotFoundError,
    _native.MX_ERROR_IO: FileError,
    _native.MX_ERROR_BAD_FILE: BadFileError,
    _native.MX_ERROR_UNSUPPORTED: UnsupportedError,
    _native.MX_ERROR_OUT_OF_MEMORY: OutOfMemoryError,
    _native.MX_ERROR_CONTEXT_FULL: ContextFullError,
    _native.MX_ERROR_CANCELLED: CancelledError,
    _native.MX_ERROR_TIMED_OUT: TimedOutError,
    _native.MX_ERROR_BUSY: BusyError,
    _native.MX_ERROR_NUMERIC: NumericError,
    _native.MX_ERROR_DEVICE: DeviceError,
    _native.MX_ERROR_INTERNAL: InternalError,
}


def to_exception(code: int, message: str) -> Error:
    """Called by the native layer for each mx_error."""
    return _CLASSES[code](message)
