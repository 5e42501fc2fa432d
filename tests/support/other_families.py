"""Random checkpoints of the two families that transformers lacks, and what they compute."""

import json

import torch
import transformers
from gguf_files import write_mixtral
from random_models import SIZES, random_model
from safetensors.torch import load_file, save_file


@torch.no_grad()
def save_deepseek_moe(folder):
    """Returns its equal: a Qwen2-MoE with no biases, whose shared expert is always half open."""
    model = random_model(
        "qwen2_moe", qkv_bias=False, mlp_only_layers=[0], shared_expert_intermediate_size=74
    )
    for layer in model.model.layers[1:]:
        layer.mlp.shared_expert_gate.weight.zero_()
    model.save_pretrained(folder)
    tensors = {
        name.replace("shared_expert.", "shared_experts."): (
            weight / 2 if "shared_expert.down_proj" in name else weight
        )
        for name, weight in load_file(folder / "model.safetensors").items()
        if "shared_expert_gate" not in name
    }
    save_file(tensors, folder / "model.safetensors")
    experts = {"n_routed_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 37}
    own = {"model_type": "deepseek", "n_shared_experts": 2, "first_k_dense_replace": 1}
    (folder / "config.json").write_text(json.dumps(SIZES | experts | own))
    return model


@torch.no_grad()
def save_grok(path):
    """Returns its equal: a Qwen3-MoE with Grok-1's maths put in by hooks."""
    model = random_model(
        "qwen3_moe",
        head_dim=14,
        moe_intermediate_size=107,
        norm_topk_prob=False,
        hidden_act="gelu_pytorch_tanh",
        tie_word_embeddings=True,
    )
    tensors = {
        "token_embd": model.model.embed_tokens.weight,
        "output_norm": model.model.norm.weight,
    }
    tensors["token_embd"] /= 8
    model.model.embed_tokens.register_forward_hook(lambda _, __, out: out * 78.38367176906169)
    model.lm_head.register_forward_hook(lambda _, __, out: out * 0.5773502691896257)
    for index, layer in enumerate(model.model.layers):
        attention, experts = layer.self_attn, layer.mlp.experts
        attention.q_proj.weight *= 20  # so that scores reach their cap
        gate, up = experts.gate_up_proj.chunk(2, 1)
        own = {
            "attn_norm": layer.input_layernorm.weight,
            "attn_output": attention.o_proj.weight,
            "attn_output_norm": add_post_norm(attention),
            "ffn_norm": layer.post_attention_layernorm.weight,
            "ffn_gate_inp": layer.mlp.gate.weight,
            "ffn_gate_exps": gate,
            "ffn_up_exps": up,
            "ffn_down_exps": experts.down_proj,
            "layer_output_norm": add_post_norm(layer.mlp),
        } | {f"attn_{x}": getattr(attention, f"{x}_proj").weight for x in "qkv"}
        attention.q_norm = attention.k_norm = torch.nn.Identity()
        tensors |= {f"blk.{index}.{name}": weight for name, weight in own.items()}
    transformers.AttentionInterface.register("capped", capped_attention)
    model.config._attn_implementation = "capped"
    arrays = {f"{name}.weight": part.contiguous().numpy() for name, part in tensors.items()}
    write_mixtral(path, model.config, arrays, extra=without_vocabulary, architecture="grok")
    return model


def without_vocabulary(writer):
    writer.add_tokenizer_model("no_vocab")


def add_post_norm(branch):
    weight = torch.normal(1.0, 0.2, [SIZES["hidden_size"]])

    def norm(_, __, out):
        if isinstance(out, tuple):
            return norm(_, __, out[0]), *out[1:]
        return torch.rms_norm(out, weight.shape, weight, 1e-6)

    branch.register_forward_hook(norm)
    return weight


def capped_attention(module, queries, keys, values, *_, **__):
    keys, values = (x.repeat_interleave(module.num_key_value_groups, 1) for x in (keys, values))
    scores = 30 * torch.tanh(queries @ keys.mT * 128**-0.5 / 30)
    scores += torch.full(scores.shape[-2:], -torch.inf).triu(1)
    return (scores.softmax(-1) @ values).transpose(1, 2), None
