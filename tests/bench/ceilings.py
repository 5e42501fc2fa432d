"""The least time that the machine could take over some work."""

import json
from dataclasses import dataclass
from pathlib import Path

import gguf
from checkpoints import VOCABULARY, Shape
from engines import Work
from running import BUILD, run


@dataclass(frozen=True)
class Ceilings:
    """Each is per second, over all threads."""

    bytes_read: float
    byte_products: float
    float_products: float

    @classmethod
    def measure(cls, threads: int) -> "Ceilings":
        return cls(**json.loads(run(BUILD / "bin/ceilings", threads)))


class Costs:
    """What a model must read and multiply, if its routing is even."""

    def __init__(self, shape: Shape, path: Path) -> None:
        self.shape = shape
        sizes = {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors}
        self.expert_bytes = sum(size for name, size in sizes.items() if "_exps" in name)
        self.trunk_bytes = sum(sizes.values()) - self.expert_bytes - sizes["token_embd.weight"]
        self.has_blocks = "F16" not in path.stem

    def chosen_expert_bytes(self, tokens: int) -> float:
        return self.expert_bytes * (1 - (1 - self.shape.top_k / self.shape.experts) ** tokens)

    def decode_seconds_a_token(self, work: Work, ceilings: Ceilings) -> float:
        shape = self.shape
        positions = work.sequences * (work.prompt + work.generate / 2)
        kv_bytes = positions * shape.layers * shape.kv_heads * shape.head_size * 4
        read = self.trunk_bytes + self.chosen_expert_bytes(work.sequences) + kv_bytes
        return read / ceilings.bytes_read / work.sequences

    def prefill_seconds_a_token(self, work: Work, ceilings: Ceilings) -> float:
        """The last layer's experts and the head run for the last token alone."""
        shape, tokens = self.shape, work.prompt
        chosen = (shape.layers - 1) * self.chosen_expert_bytes(tokens) + self.chosen_expert_bytes(1)
        reading = (self.trunk_bytes + chosen / shape.layers) / ceilings.bytes_read / tokens

        projections = 2 * (shape.heads + shape.kv_heads) * shape.head_size * shape.layers
        experts = 3 * shape.ffn * shape.top_k * (shape.layers - 1)
        weights = shape.hidden * (projections + experts + VOCABULARY / tokens)
        attention = shape.layers * shape.heads * shape.head_size * tokens
        rate = ceilings.byte_products if self.has_blocks else ceilings.float_products
        return max(reading, weights / rate + attention / ceilings.float_products)
