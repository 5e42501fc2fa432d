"""Routing statistics, and the planner that reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InvalidArgumentError
from ._expert_map import ExpertMap
from ._handle import Handle, Resource
from ._values import FORMATS, Format, Path, buffer_bytes, choose, to_record, utf8, view


@dataclass(frozen=True, eq=False)
class LayerStatistics:
    """How one sparse layer routed. The arrays have a value for each expert, and are not copies."""

    layer: int
    """Its number in the model, and in expert maps."""
    tokens: int
    dropped: int
    """Choices over an expert's capacity."""
    balance: float
    """1 when routing is even, and more when it is not."""
    expert_tokens: NDArray[np.int64]
    mean_probabilities: NDArray[np.float64]


@dataclass(frozen=True)
class DeviceStatistics:
    """The work that one device did. A row is one token through one expert."""

    name: str
    rows: int
    seconds: float
    cache_hits: int
    """For the disk: how often a pass found an expert in the cache."""
    cache_misses: int
    bytes_read: int


@dataclass(frozen=True)
class Plan:
    """A planned map. Times are the busiest device's, as multiples of an even share."""

    expert_map: ExpertMap
    time_before: float
    time_after: float
    new_copies: int
    new_bytes: int
    replicas: int


class Profile(Resource):
    """A fixed copy of a model's routing counts, with the devices and the map of that moment."""

    @classmethod
    def parse(cls, data: bytes | str) -> Self:
        """Reads what `serialize` gives, in either format."""
        data = utf8(data) if isinstance(data, str) else bytes(memoryview(data))
        return cls._from_address(_native.mx_profile_parse(data, len(data)))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a file in either format."""
        return cls._from_address(_native.mx_profile_read(path))

    @property
    def experts(self) -> int:
        """The number of experts in each sparse layer."""
        return int(self._info().experts)

    @property
    def experts_per_token(self) -> int:
        """The number of experts that each token chooses."""
        return int(self._info().experts_per_token)

    @property
    def layers(self) -> list[LayerStatistics]:
        """The sparse layers, in order."""
        handle, info, struct = self._handle, self._info(), _native.mx_layer_statistics()
        layers = []
        for index in range(info.layers):
            _native.mx_profile_get_layer(handle, index, struct)
            counts = view(handle, struct.expert_tokens, info.experts, np.int64)
            means = view(handle, struct.mean_probabilities, info.experts, np.float64)
            layers.append(
                to_record(LayerStatistics, struct, expert_tokens=counts, mean_probabilities=means)
            )
        return layers

    @property
    def devices(self) -> list[DeviceStatistics]:
        """The model's devices, in order."""
        handle, struct = self._handle, _native.mx_device_statistics()
        devices = []
        for index in range(self._info().devices):
            _native.mx_profile_get_device(handle, index, struct)
            devices.append(to_record(DeviceStatistics, struct))
        return devices

    def pairs(self, index: int) -> NDArray[np.int64]:
        """Gives, for `layers[index]`, how many tokens chose both of each two experts."""
        tokens = np.empty((self.experts, self.experts), np.int64)
        _native.mx_profile_get_pairs(self._handle, index, tokens.size, tokens)
        return tokens

    def plan(
        self,
        devices: str | None = None,
        *,
        speeds: Sequence[float] | None = None,
        transfer_costs: Sequence[float] | None = None,
    ) -> Plan:
        """Finds a map that evens out each layer's load, for these devices or the profile's own.

        `speeds` and `transfer_costs` have a value for each device; see mx_plan_options in mx.h.
        """

        def counted(values: Sequence[float] | None) -> tuple[object, int]:
            array = None if values is None else np.fromiter(values, np.float64)
            return array, 0 if array is None else len(array)

        options, report = _native.mx_plan_options(), _native.mx_plan_report()
        options.devices = devices
        if not options.set_device_values(*counted(speeds), *counted(transfer_costs)):
            raise InvalidArgumentError("speeds and transfer_costs differ in length")
        planned = _native.mx_plan_expert_map(self._handle, options, report)
        return to_record(Plan, report, expert_map=ExpertMap._from_address(planned))

    def serialize(self, format: Format = "binary") -> bytes:
        """Gives the profile as a Protocol Buffers message, or as its JSON form."""
        return buffer_bytes(_native.mx_profile_serialize(self._handle, choose(FORMATS, format)))

    def write(self, path: Path) -> None:
        """Writes the profile atomically, as JSON if the path ends in ".json"."""
        _native.mx_profile_write(self._handle, path)

    @classmethod
    def _from_address(cls, address: int) -> Self:
        return cls._adopt(Handle(address, _native.mx_profile_free))

    def _info(self) -> Any:
        info = _native.mx_profile_info()
        _native.mx_profile_get_info(self._handle, info)
        return info
