"""Devices, and the plugins that bring new kinds of them."""

from dataclasses import dataclass

from . import _native
from ._values import WEIGHTS, Path, Weights, buffer_bytes, choose, to_record


@dataclass(frozen=True)
class Device:
    """A place where experts can live."""

    name: str
    kind: str
    memory_bytes: int
    speed: float
    """As the device states it, in CPU threads' worth."""
    experts: int
    """How many it holds now, in all layers. This and `used_bytes` are 0 outside a model."""
    used_bytes: int


@dataclass(frozen=True)
class BackendReport:
    """The result of the conformance suite: a line of text for each check, and how many failed."""

    text: str
    failures: int


def list_devices(model: int) -> list[Device]:
    devices = []
    info = _native.mx_device_info()
    for index in range(_native.mx_device_count(model)):
        _native.mx_device_get_info(model, index, info)
        devices.append(to_record(Device, info))
    return devices


def available_devices() -> list[Device]:
    """The devices that a model could be given."""
    return list_devices(0)


def load_backend(path: Path) -> str:
    """Loads a plugin for the whole process, and returns its kind of device."""
    kind: str = _native.text_at(_native.mx_backend_load(path))
    return kind


def register_backend(address: int) -> None:
    """Registers a plugin from the address of its mx_backend table, which must stay valid."""
    _native.mx_backend_register(address)


def check_backend(device: str, weights: Weights = "stored") -> BackendReport:
    """Runs the conformance suite on a device, such as "npu:0"."""
    text, failures = _native.mx_backend_check(device, choose(WEIGHTS, weights))
    return BackendReport(buffer_bytes(text).decode(), failures)
