"""The keyword arguments for loading and for sampling, and the structs that they fill."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from . import _native
from ._expert_map import ExpertMap
from ._values import WEIGHTS, Ids, Path, Weights, choose, int32_array, utf8

_KV_TYPES = {"f16": _native.MX_KV_F16, "f32": _native.MX_KV_F32, "q8": _native.MX_KV_Q8}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ranks:
    """Makes this process one of several that share a model's experts."""

    rank: int = 0
    count: int = 0
    """0: this and `rank` come from the variables that torchrun, mpirun or Slurm set."""
    rendezvous: Path | None = None
    """A folder that every rank can write to. Default: MX_RENDEZVOUS, or the launcher's job's."""
    network_interface: str | None = None
    """The interface to listen on, such as "eth0". Default: loopback."""
    timeout: float = 0
    """Seconds to wait for a rank to join or to answer. Default: 60."""


class ModelOptions(TypedDict, total=False):
    """How a model is loaded. Each key is optional; see mx_model_options in mx.h for details."""

    weights: Weights
    """Rounds the weights while loading. Default: "stored"."""
    kv: Literal["f16", "f32", "q8"]
    threads: int
    """Default: one for each physical core."""
    max_batch_tokens: int
    context_length: int
    memory_limit: int | str
    """Bytes, or a size such as "8G"."""
    devices: str
    """Where experts may live, such as "cpu:0,cuda:0"."""
    adapter: Path
    """A PEFT LoRA folder to merge into the weights."""
    expert_map: ExpertMap
    progress: Callable[[int, int], object]
    """Called with bytes done and bytes in all. What it raises cancels the load."""
    expert_capacity: int
    capacity_factor: float
    ranks: Ranks
    random_weights: bool
    """Makes up the weights from config.json alone, for timing."""
    prefix_cache_bytes: int | str
    """KV memory kept for sessions that start alike. Negative: none. Default: up to 2 GiB."""
    chat_template: str
    """Jinja source to use in place of the model's own chat format."""


class Sampling(TypedDict, total=False):
    """How tokens are chosen. A key that is left out takes the checkpoint's value."""

    temperature: float
    """0 always takes the best token."""
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    """The same seed gives the same draws. Default: unpredictable."""
    ignore_eos: bool
    max_tokens: int
    """In one answer. Negative: no limit. 0: the checkpoint's."""
    bias: Mapping[int, float]
    """Added to these tokens' logits. -inf forbids a token."""
    stop_tokens: Ids
    stop_strings: str | Sequence[str]
    json_schema: Mapping[str, Any] | str
    """Each answer is one JSON value that fits this schema, unless it is cut short."""


def _settings(given: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    for name in given.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}")
    return {name: value for name, value in given.items() if value is not None}


def milliseconds(seconds: float) -> int:
    """Rounds away from 0, which would mean no limit or the default."""
    return int(np.copysign(np.ceil(abs(seconds) * 1000), seconds))


def _rank_struct(ranks: Ranks) -> Any:
    struct = _native.mx_rank_options()
    struct.rank, struct.count = ranks.rank, ranks.count
    struct.rendezvous, struct.network_interface = ranks.rendezvous, ranks.network_interface
    struct.timeout_milliseconds = milliseconds(ranks.timeout)
    return struct


def model_struct(options: ModelOptions) -> Any:
    struct = _native.mx_model_options()
    settings = _settings(options, ModelOptions.__annotations__)
    struct.set_progress(settings.pop("progress", None))
    for name, value in settings.items():
        match name, value:
            case "weights", _:
                struct.weights = choose(WEIGHTS, value)
            case "kv", _:
                struct.kv = choose(_KV_TYPES, value)
            case "memory_limit" | "prefix_cache_bytes", str():
                setattr(struct, name, _native.mx_parse_size(utf8(value) + b"\0"))
            case "chat_template", _:
                struct.chat_template = utf8(value)
            case "expert_map", _:
                struct.expert_map = struct.held_map = ExpertMap._handle_of(value)
            case "ranks", _:
                struct.set_ranks(_rank_struct(value))
            case _:
                setattr(struct, name, value)
    return struct


def sampling_struct(sampling: Sampling) -> Any:
    struct = _native.mx_sampling()
    for name, value in _settings(sampling, Sampling.__annotations__).items():
        match name:
            case "temperature" | "top_k" | "min_p" | "seed":
                getattr(struct, f"choose_{name}")(value)
            case "bias":
                tokens = int32_array(list(value))
                amounts = np.fromiter(value.values(), np.float32, len(tokens))
                struct.set_bias(tokens, amounts, len(tokens))
            case "stop_tokens":
                tokens = int32_array(value)
                struct.set_stop_tokens(tokens, len(tokens))
            case "stop_strings":
                strings = [utf8(text) for text in ([value] if isinstance(value, str) else value)]
                lengths = int32_array([len(text) for text in strings])
                struct.set_stop_strings(b"".join(strings), lengths, len(strings))
            case "json_schema":
                struct.json_schema = utf8(value if isinstance(value, str) else json.dumps(value))
            case _:
                setattr(struct, name, value)
    return struct
