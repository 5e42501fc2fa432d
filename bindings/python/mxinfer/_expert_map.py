"""Where each expert lives."""

from dataclasses import dataclass
from typing import Self

from . import _native
from ._handle import Handle, Resource
from ._values import FORMATS, Format, Ids, Path, buffer_bytes, choose, int32_array, utf8


@dataclass(frozen=True)
class Placement:
    """Puts experts on devices. None means all layers, or all experts."""

    devices: str
    """Such as "cuda:0". With several, separated by commas, each holds a replica."""
    layers: Ids | None = None
    experts: Ids | None = None


class ExpertMap(Resource):
    """A fixed list of placements, in which a later one overrides an earlier one."""

    def __init__(self, *placements: Placement) -> None:
        """An expert that no placement names has its default place."""
        self._handle_if_open = Handle(_native.mx_expert_map_create(), _native.mx_expert_map_free)
        self._place(placements)

    @classmethod
    def parse(cls, data: bytes | str) -> Self:
        """Reads what `serialize` gives, in either format."""
        data = utf8(data) if isinstance(data, str) else bytes(memoryview(data))
        return cls._from_address(_native.mx_expert_map_parse(data, len(data)))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a file in either format."""
        return cls._from_address(_native.mx_expert_map_read(path))

    def with_placements(self, *placements: Placement) -> Self:
        """Gives a new map that ends with these placements."""
        extended = self.parse(self.serialize())
        extended._place(placements)
        return extended

    def lookup(self, layer: int, expert: int) -> str:
        """Gives the devices that the map names for one expert; "" if it names none."""
        return buffer_bytes(_native.mx_expert_map_lookup(self._handle, layer, expert)).decode()

    def serialize(self, format: Format = "binary") -> bytes:
        """Gives the map as a Protocol Buffers message, or as its JSON form."""
        return buffer_bytes(_native.mx_expert_map_serialize(self._handle, choose(FORMATS, format)))

    def write(self, path: Path) -> None:
        """Writes the map atomically, as JSON if the path ends in ".json"."""
        _native.mx_expert_map_write(self._handle, path)

    @classmethod
    def _from_address(cls, address: int) -> Self:
        return cls._adopt(Handle(address, _native.mx_expert_map_free))

    @staticmethod
    def _handle_of(value: object) -> Handle:
        if not isinstance(value, ExpertMap):
            raise TypeError(f"expected an ExpertMap, not {type(value).__name__}")
        return value._handle

    def _place(self, placements: tuple[Placement, ...]) -> None:
        def counted(indices: Ids | None) -> tuple[object, int]:
            array = None if indices is None else int32_array(indices)
            return array, 0 if array is None else len(array)

        for each in placements:
            _native.mx_expert_map_place(
                self._handle, *counted(each.layers), *counted(each.experts), each.devices
            )
