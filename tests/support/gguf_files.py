"""GGUF files written and read by the gguf package alone."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

BLOCK_TYPES = [
    *[Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0, Type.IQ4_NL, Type.MXFP4],
    *[Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.IQ4_XS],
]
EXPERT_FORMS = ["stacked", "fused", "per-expert"]


def interleave(rows, heads):
    """GGUF and Mistral rotate neighbours, where transformers rotates the halves of a head."""
    return rows.reshape(heads, 2, -1, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)


def mixtral_tensors(model, form="stacked"):
    config = model.config
    state = {name: weight.numpy() for name, weight in model.state_dict().items()}
    tensors = {
        "token_embd": state["model.embed_tokens.weight"],
        "output_norm": state["model.norm.weight"],
        "output": state["lm_head.weight"],
    }
    for index, layer in enumerate(model.model.layers):
        own = {name: weight.numpy() for name, weight in layer.state_dict().items()}
        parts = {
            "attn_norm": own["input_layernorm.weight"],
            "ffn_norm": own["post_attention_layernorm.weight"],
            "attn_q": interleave(own["self_attn.q_proj.weight"], config.num_attention_heads),
            "attn_k": interleave(own["self_attn.k_proj.weight"], config.num_key_value_heads),
            "attn_v": own["self_attn.v_proj.weight"],
            "attn_output": own["self_attn.o_proj.weight"],
            "ffn_gate_inp": own["mlp.gate.weight"],
        }
        fused, down = own["mlp.experts.gate_up_proj"], own["mlp.experts.down_proj"]
        gate, up = np.split(fused, 2, axis=1)
        stacks = {"gate_up": fused} if form == "fused" else {"gate": gate, "up": up}
        for name, stack in (stacks | {"down": down}).items():
            if form == "per-expert":
                parts |= {f"ffn_{name}.{number}": matrix for number, matrix in enumerate(stack)}
            else:
                parts[f"ffn_{name}_exps"] = stack
        tensors |= {f"blk.{index}.{name}": part for name, part in parts.items()}
    return {f"{name}.weight": np.ascontiguousarray(part) for name, part in tensors.items()}


def write_mixtral(path, config, tensors, types=None, extra=None, architecture="llama", **options):
    """A tensor of bytes has its type in `types`. `extra` is given the writer."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_expert_count(config.num_local_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_vocab_size(config.vocab_size)
    if extra:
        extra(writer)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor, raw_dtype=(types or {}).get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, shape, generator):
    """Random bytes, of which the blocks that decode to weights of a model's usual size are kept."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    kept = []
    while sum(map(len, kept)) < 256:
        blocks = generator.integers(0, 256, (4096, size), np.uint8)
        with np.errstate(all="ignore"):
            weights = gguf.dequantize(blocks, kind)
            spread = np.sqrt((weights**2).mean(-1) * shape[-1])
            kept.append(blocks[(spread > 0.2) & (spread < 2)])
    count = np.prod(shape) // values
    return generator.choice(np.concatenate(kept), count).reshape(*shape[:-1], -1)


def read_tensors(path):
    """Each tensor's type, and its values."""
    return {
        tensor.name: (tensor.tensor_type, gguf.dequantize(tensor.data, tensor.tensor_type))
        for tensor in gguf.GGUFReader(path).tensors
    }
