"""Random transformers models of awkward sizes, and what they compute in F32."""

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
FAMILY_SETTINGS = {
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


@torch.no_grad()
def random_model(family, **settings):
    """Weights are large enough that attention, routing and every norm matter to the result."""
    config = SIZES | FAMILY_SETTINGS.get(family, {}) | settings
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **config), **PLAIN
    )
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.ndim == 1:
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
