"""A loaded model."""

import os
from dataclasses import dataclass
from typing import Self, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._chat import Conversation, Message
from ._devices import Device, list_devices
from ._errors import ClosedError, InvalidArgumentError
from ._expert_map import ExpertMap
from ._handle import Handle, Resource
from ._hub import download
from ._options import ModelOptions, Sampling, model_struct
from ._profile import Profile
from ._session import Session
from ._step_queue import StepQueue
from ._tokenizer import Tokenizer
from ._values import Ids, Path, int32_array, to_record


@dataclass(frozen=True)
class ModelInfo:
    """A model's shape, and the memory that it needs; see mx_model_info in mx.h."""

    family: str
    instruction_set: str
    layers: int
    encoder_layers: int
    sparse_layers: int
    hidden_size: int
    ffn_size: int
    heads: int
    kv_heads: int
    head_size: int
    experts: int
    experts_per_token: int
    expert_capacity: int
    vocabulary_size: int
    context_length: int
    sliding_window: int
    total_parameters: int
    active_parameters: int
    stored_bytes: int
    weight_bytes: int
    workspace_bytes: int
    kv_bytes_per_token: int
    minimum_memory_bytes: int
    threads: int
    rank: int
    rank_count: int


@dataclass(frozen=True)
class Usage:
    """What a model's sessions hold now."""

    sessions: int
    kv_bytes: int
    """Of sessions and the prefix cache; a shared page counts once."""
    prefix_cache_bytes: int
    """The part of that which later sessions can reuse."""


class Model(Resource):
    """Weights that any number of threads and sessions share."""

    info: ModelInfo
    _queue: StepQueue | None

    def __init__(self, path: Path, **options: Unpack[ModelOptions]) -> None:
        """Loads a folder, a GGUF file, or an "org/name" that has already been downloaded."""
        self._open(_native.mx_model_load(path, model_struct(options)))

    @classmethod
    def from_pretrained(
        cls,
        name: Path,
        *,
        revision: str | None = None,
        gguf_file: str | None = None,
        **options: Unpack[ModelOptions],
    ) -> Self:
        """Downloads "org/name" from the Hugging Face hub unless it is cached, and loads it.

        `gguf_file` names one GGUF file of the repository: the first, if it is split.
        As in transformers, `name` may also be a local path.
        """
        return cls(download(os.fspath(name), revision, gguf_file), **options)

    @classmethod
    def from_descriptor(
        cls, descriptor: int, offset: int, length: int, **options: Unpack[ModelOptions]
    ) -> Self:
        """Loads a GGUF file or uncompressed ZIP from part of an open file, which stays yours."""
        model = cls.__new__(cls)
        struct = model_struct(options)
        model._open(_native.mx_model_load_descriptor(descriptor, offset, length, struct))
        return model

    @staticmethod
    def inspect(path: Path, **options: Unpack[ModelOptions]) -> ModelInfo:
        """Describes a model without loading it. config.json by itself is enough."""
        info = _native.mx_model_info()
        _native.mx_model_inspect(path, model_struct(options), info)
        return to_record(ModelInfo, info)

    def session(
        self, *, trace_routing: bool = False, tenant: str = "", **sampling: Unpack[Sampling]
    ) -> Session:
        """Starts an empty sequence. It stays usable after the model is closed."""
        return Session(self, trace_routing=trace_routing, tenant=tenant, **sampling)

    def stream(self, prompt: str | Ids, **sampling: Unpack[Sampling]) -> Session:
        """Gives a session that holds `prompt`, to iterate over with `for` or `async for`."""
        session = self.session(**sampling)
        session.append(prompt)
        return session

    def generate(self, prompt: str | Ids, **sampling: Unpack[Sampling]) -> str:
        """Gives the whole text of the answer to `prompt`."""
        with self.stream(prompt, **sampling) as session:
            return "".join(token.text for token in session)

    def chat(self, conversation: Conversation, **sampling: Unpack[Sampling]) -> Message:
        """Gives the assistant's whole reply. To stream it, use `Session.set_chat`."""
        with self.session(**sampling) as session:
            session.set_chat(conversation)
            for _ in session:
                pass
            return session.reply

    def score(self, ids: Ids, *, source_ids: Ids | None = None) -> NDArray[np.float32]:
        """Gives the log-probability of each id after the first. `source_ids` feeds an encoder."""
        array = int32_array(ids)
        if len(array) == 0:
            raise InvalidArgumentError("ids is empty")
        with self.session() as session:
            if source_ids is None:
                session.append(array[:1])
            else:
                session.append(int32_array(source_ids))
                session.end_source(array[0])
            return session.score(array[1:])

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's own tokenizer."""
        address = _native.mx_model_get_tokenizer(self._handle)
        return Tokenizer._adopt(Handle(address, _native.mx_tokenizer_free))

    @property
    def devices(self) -> list[Device]:
        """The model's devices, with the experts that each holds now."""
        return list_devices(self._handle)

    @property
    def usage(self) -> Usage:
        """How many sessions are open, and the KV memory in use."""
        usage = _native.mx_model_usage()
        _native.mx_model_get_usage(self._handle, usage)
        return to_record(Usage, usage)

    def get_expert_map(self) -> ExpertMap:
        """Gives a map that names where every expert is now."""
        return ExpertMap._from_address(_native.mx_get_expert_map(self._handle))

    def set_expert_map(self, expert_map: ExpertMap | None) -> None:
        """Moves experts while other threads go on generating. None restores the default places."""
        address = 0 if expert_map is None else ExpertMap._handle_of(expert_map)
        _native.mx_set_expert_map(self._handle, address)

    def profile(self, *, reset: bool = False) -> Profile:
        """Gives the routing counts so far. With `reset`, counting then starts again."""
        return Profile._from_address(_native.mx_model_get_profile(self._handle, reset))

    def reset_statistics(self) -> None:
        """Starts the routing counts again."""
        _native.mx_model_reset_statistics(self._handle)

    def wait_for_ranks(self) -> None:
        """Serves this rank's experts until every rank has made this call."""
        _native.mx_model_wait_for_ranks(self._handle)

    def close(self) -> None:
        """Frees the model once its sessions have been closed too."""
        super().close()
        self._queue = None

    def _open(self, address: int) -> None:
        self._handle_if_open = handle = Handle(address, _native.mx_model_free)
        info = _native.mx_model_info()
        _native.mx_model_get_info(handle, info)
        self.info = to_record(ModelInfo, info)
        self._queue = StepQueue(handle)

    def _step_queue(self) -> StepQueue:
        queue = self._queue
        if queue is None:
            raise ClosedError("this Model is closed")
        return queue
