"""How far rounding the weights moves a model's predictions."""

import gguf
import numpy as np
import torch
from libmx import Model, Session


def mx_logits(path, weights, sequences):
    model = Model(path, weights)
    rows = []
    for ids in sequences:
        session = Session(model)
        rows += [session.logits_after([token]) for token in ids]
    return torch.from_numpy(np.stack(rows))


@torch.no_grad()
def reference_logits(model, sequences):
    return torch.cat([model(torch.tensor([ids])).logits[0] for ids in sequences])


@torch.no_grad()
def round_to_q4_0(model, keep=()):
    """Plain Q4_0 rounding, by the gguf package, of every matrix but the routers."""
    kind = gguf.GGMLQuantizationType.Q4_0
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not any(part in name for part in ("router", ".gate.", *keep)):
            rounded = gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)
            weight.copy_(torch.from_numpy(rounded))


def kl_divergence(exact, rounded):
    p, q = exact.double().log_softmax(-1), rounded.double().log_softmax(-1)
    return (p.exp() * (p - q)).sum(-1).mean().item()
