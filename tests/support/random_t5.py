"""Random Switch and T5 models of awkward sizes, and what transformers computes for them in F32."""

import torch
import transformers
from random_models import VOCABULARY

SIZES = {
    "vocab_size": VOCABULARY,
    "d_model": 84,
    "d_ff": 107,
    "d_kv": 13,
    "num_heads": 5,
    "num_layers": 4,
    "num_decoder_layers": 2,
    "decoder_start_token_id": 0,
}
SWITCH = {
    "num_experts": 5,
    "num_sparse_encoder_layers": 2,
    "num_sparse_decoder_layers": 1,
    "expert_capacity": 1000,
}


@torch.no_grad()
def random_t5(family="switch_transformers", **settings):
    config = SIZES | (SWITCH if family == "switch_transformers" else {}) | settings
    model = transformers.AutoModelForSeq2SeqLM.from_config(
        transformers.AutoConfig.for_model(family, **config)
    )
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(1, 0.2)
        elif name.endswith(("shared.weight", "embed_tokens.weight", "attention_bias.weight")):
            weight.normal_(0, 1)
        else:
            # T5 does not scale its scores, so its queries are smaller.
            weight.normal_(0, (0.5 if name.endswith(".q.weight") else 1) * weight.shape[-1] ** -0.5)
    return model.eval()


def set_capacity(stack, capacity):
    for module in stack.modules():
        if hasattr(module, "expert_capacity"):
            module.expert_capacity = capacity


@torch.no_grad()
def reference_t5_logprobs(model, source, ids):
    """A decoder that is given one token at a time never drops, so this one does not either."""
    set_capacity(model.decoder, len(ids))
    logits = model(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([ids])).logits
    return logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]].numpy()


def save_as_bin(model, folder, state=None, **options):
    model.config.save_pretrained(folder)
    torch.save(state or model.state_dict(), folder / "pytorch_model.bin", **options)
