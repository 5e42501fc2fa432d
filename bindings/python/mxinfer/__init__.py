"""Mixture-of-Experts inference.

import mxinfer

with mxinfer.Model.from_pretrained("ibm-granite/granite-3.1-1b-a400m-instruct") as model:
    for token in model.stream("The capital of France is", max_tokens=32):
        print(token.text, end="", flush=True)
"""

from . import _native
from ._chat import Conversation, Message
from ._devices import (
    BackendReport,
    Device,
    available_devices,
    check_backend,
    load_backend,
    register_backend,
)
from ._errors import (
    BadFileError,
    BusyError,
    CancelledError,
    ClosedError,
    ContextFullError,
    DeviceError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    NumericError,
    OutOfMemoryError,
    TimedOutError,
    UnsupportedError,
)
from ._expert_map import ExpertMap, Placement
from ._model import Model, ModelInfo, Usage
from ._options import ModelOptions, Ranks, Sampling
from ._profile import DeviceStatistics, LayerStatistics, Plan, Profile
from ._quantize import quantize
from ._session import Session, SessionInfo
from ._token import Finish, Token
from ._tokenizer import Tokenizer

__version__: str = _native.mx_version()

__all__ = [
    "BackendReport",
    "BadFileError",
    "BusyError",
    "CancelledError",
    "ClosedError",
    "ContextFullError",
    "Conversation",
    "Device",
    "DeviceError",
    "DeviceStatistics",
    "Error",
    "ExpertMap",
    "FileError",
    "Finish",
    "InternalError",
    "InvalidArgumentError",
    "LayerStatistics",
    "Message",
    "Model",
    "ModelInfo",
    "ModelOptions",
    "NotFoundError",
    "NumericError",
    "OutOfMemoryError",
    "Placement",
    "Plan",
    "Profile",
    "Ranks",
    "Sampling",
    "Session",
    "SessionInfo",
    "TimedOutError",
    "Token",
    "Tokenizer",
    "UnsupportedError",
    "Usage",
    "available_devices",
    "check_backend",
    "load_backend",
    "quantize",
    "register_backend",
]
