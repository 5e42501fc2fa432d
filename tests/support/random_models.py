"""Random transformers models of awkward sizes, and what they compute in F32."""

import copy
import json

import numpy as np
import tokenizers
import torch
import transformers

transformers.logging.disable_progress_bar()

# The default, a grouped product, takes only aligned sizes.
PLAIN = {"experts_implementation": "eager"}
VOCABULARY = 301
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 84,
    "intermediate_size": 107,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 27,
    "qk_nope_head_dim": 11,
    "qk_rope_head_dim": 6,
    "v_head_dim": 13,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 37,
    "first_k_dense_replace": 1,
    "rope_parameters": YARN | {"rope_theta": 1e4, "mscale": 0.707, "mscale_all_dim": 0.707},
}
QWEN = {"num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 37}
FAMILY_SETTINGS = {
    "olmoe": {"num_experts": 11, "num_experts_per_tok": 3, "eos_token_id": 2},
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": 71},
    "qwen3_moe": QWEN | {"head_dim": 22, "norm_topk_prob": True},
    "gpt_oss": {
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "head_dim": 22,
        "sliding_window": 21,
        "rope_parameters": YARN | {"rope_theta": 1e4, "truncate": False},
    },
    "deepseek_v2": LATENT | {"q_lora_rank": None, "kv_lora_rank": 26, "qk_nope_head_dim": 10},
    "deepseek_v3": LATENT | {"q_lora_rank": 29, "n_group": 4, "topk_group": 2},
    "dbrx": {
        "d_model": SIZES["hidden_size"],  # its experts take this before any alias is applied
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 2.0, "rope_theta": 1e4},
        "ffn_config": {"ffn_hidden_size": 107, "moe_num_experts": 7, "moe_top_k": 3},
    },
    "mixtral": {"num_local_experts": 7, "num_experts_per_tok": 2},
    "granitemoe": {
        "num_local_experts": 19,
        "num_experts_per_tok": 5,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "attention_multiplier": 0.11,
        "logits_scaling": 6.0,
        "tie_word_embeddings": True,
    },
}

KIN = ["olmoe", "qwen2_moe", "qwen3_moe", "gpt_oss", "deepseek_v2", "deepseek_v3", "dbrx"]


@torch.no_grad()
def random_model(family, **settings):
    """Weights are large enough that attention, routing and every norm matter to the result."""
    config = copy.deepcopy(SIZES | FAMILY_SETTINGS.get(family, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **config), **PLAIN
    )
    torch.manual_seed(1)
    for name, bias in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            bias.normal_(0, 0.2)
    for name, weight in model.named_parameters():
        if name.endswith("gate_up_proj_bias"):
            weight.normal_(0, 4)  # so that some are clamped
        elif name.endswith("bias"):
            weight.normal_(0, 0.5)
        elif weight.ndim == 1:
            weight.normal_(1, 0.2)
        else:
            weight.normal_(0, 1.5 * weight.shape[-1] ** -0.5)
    return model.eval()


def load_reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **PLAIN)


def edit_config(folder, remove=(), **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if key not in remove}))


def random_ids(count, seed=1):
    return np.random.default_rng(seed).integers(0, VOCABULARY, count).tolist()


@torch.no_grad()
def reference_logprobs(model, ids):
    logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return logprobs[range(len(ids) - 1), ids[1:]].numpy()


def byte_tokenizer():
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {char: index for index, char in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer
