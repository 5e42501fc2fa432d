"""Mixtral GGUF files with seeded random weights."""

import math
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

VOCABULARY = 32000
CONTEXT = 32768
ROPE_THETA = 1e6
NORM_EPSILON = 1e-5

Bits = NDArray[np.uint16]


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    experts: int
    top_k: int


SHAPES = {
    "wide": Shape(4, 4096, 14336, 32, 8, 128, 8, 2),  # 4 of Mixtral 8x7B's 32 layers
    "fine": Shape(6, 2048, 768, 32, 4, 128, 128, 8),  # Qwen3-30B-A3B's sizes
    "small": Shape(8, 1024, 3584, 16, 4, 64, 8, 2),  # edge-sized
}


@dataclass(frozen=True)
class Tensor:
    """`names` seed the weights, and there is one for each expert."""

    gguf_name: str
    names: list[str]
    dims: tuple[int, ...]


def list_tensors(shape: Shape) -> list[Tensor]:
    hidden, ffn = shape.hidden, shape.ffn
    query, key = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    tensors = [
        Tensor("token_embd", ["model.embed_tokens"], (VOCABULARY, hidden)),
        Tensor("output_norm", ["model.norm"], (hidden,)),
        Tensor("output", ["lm_head"], (VOCABULARY, hidden)),
    ]
    experts = [f"block_sparse_moe.experts.{expert}" for expert in range(shape.experts)]
    in_each_layer = [
        Tensor("attn_norm", ["input_layernorm"], (hidden,)),
        Tensor("ffn_norm", ["post_attention_layernorm"], (hidden,)),
        Tensor("attn_q", ["self_attn.q_proj"], (query, hidden)),
        Tensor("attn_k", ["self_attn.k_proj"], (key, hidden)),
        Tensor("attn_v", ["self_attn.v_proj"], (key, hidden)),
        Tensor("attn_output", ["self_attn.o_proj"], (hidden, query)),
        Tensor("ffn_gate_inp", ["block_sparse_moe.gate"], (shape.experts, hidden)),
        Tensor("ffn_gate_exps", [f"{expert}.w1" for expert in experts], (ffn, hidden)),
        Tensor("ffn_up_exps", [f"{expert}.w3" for expert in experts], (ffn, hidden)),
        Tensor("ffn_down_exps", [f"{expert}.w2" for expert in experts], (hidden, ffn)),
    ]
    for layer in range(shape.layers):
        for tensor in in_each_layer:
            names = [f"model.layers.{layer}.{name}" for name in tensor.names]
            tensors.append(Tensor(f"blk.{layer}.{tensor.gguf_name}", names, tensor.dims))
    return tensors


def random_bf16(name: str, dims: tuple[int, ...]) -> Bits:
    """Embeddings are large, which keeps routing token-dependent and spread over all experts."""
    if len(dims) == 1:
        values = np.ones(dims, np.float32)
    else:
        generator = np.random.default_rng(zlib.crc32(f"{name}.weight".encode()))
        values = generator.standard_normal(dims, np.float32)
        if "embed_tokens" not in name:
            values *= np.float32(dims[1] ** -0.5)
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_rope_dimension_count(shape.head_size)
    writer.add_rope_freq_base(ROPE_THETA)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    writer.add_expert_count(shape.experts)
    writer.add_expert_used_count(shape.top_k)
    writer.add_vocab_size(VOCABULARY)
    # Timing feeds ids, so any vocabulary of the right size serves.
    writer.add_tokenizer_model("llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_token_list(tokens + [f"t{index}" for index in range(len(tokens), VOCABULARY)])


def random_q4_0(name: str, dims: tuple[int, ...]) -> NDArray[np.uint8]:
    """Blocks of random levels, which is far quicker than rounding random weights."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    words = generator.integers(0, 1 << 16, (math.prod(dims) // 32, 9), np.uint16)
    scale = np.float16(0.2 if "embed_tokens" in name else 0.2 * dims[1] ** -0.5)
    # The levels average -0.5, so the scales take both signs.
    words[:, 0] = words[:, 0] & 0x8000 | scale.view(np.uint16)
    return words.view(np.uint8)


def ensure_gguf(shape: Shape, path: Path, as_q4_0: bool = False) -> Path:
    """The file gets its name last, so that an interrupted run leaves nothing half made."""
    if not path.exists():
        print(f"writing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_gguf(shape, path.with_suffix(".partial"), as_q4_0)
        path.with_suffix(".partial").rename(path)
    return path


def write_gguf(shape: Shape, path: Path, as_q4_0: bool) -> None:
    """One tensor is in memory at a time."""
    writer = gguf.GGUFWriter(path, "llama")
    describe(writer, shape)
    tensors = list_tensors(shape)
    kind = gguf.GGMLQuantizationType.Q4_0 if as_q4_0 else gguf.GGMLQuantizationType.BF16
    for tensor in tensors:
        dims = (shape.experts, *tensor.dims) if len(tensor.names) > 1 else tensor.dims
        name, size = f"{tensor.gguf_name}.weight", math.prod(dims)
        if stays_f32(tensor):
            writer.add_tensor_info(name, dims, np.dtype(np.float32), 4 * size)
        else:
            values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            size = size // values * block_bytes
            writer.add_tensor_info(name, dims, np.dtype(np.uint16), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in tensors:
        if as_q4_0 and not stays_f32(tensor):
            writer.write_tensor_data(np.stack([random_q4_0(n, tensor.dims) for n in tensor.names]))
            continue
        bits = np.stack([random_bf16(name, tensor.dims) for name in tensor.names])
        if tensor.gguf_name.endswith(("attn_q", "attn_k")):
            # GGUF's llama architecture rotates adjacent pairs, not the halves of a head.
            bits = bits.reshape(-1, 2, shape.head_size // 2, shape.hidden).swapaxes(1, 2).copy()
        writer.write_tensor_data(bits.astype(np.uint32) << 16 if stays_f32(tensor) else bits)
    writer.close()


def stays_f32(tensor: Tensor) -> bool:
    return tensor.gguf_name.endswith(("norm", "ffn_gate_inp"))
