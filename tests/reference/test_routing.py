"""Statistics and traces against transformers' router logits."""

import json

import numpy as np
import pytest
import torch
from libmx import Model, Session, id_list, mx_json
from random_models import random_ids, random_model

IDS = random_ids(200)


@torch.no_grad()
def router_probabilities(model):
    """[layer, token, expert]"""
    logits = []
    for name, module in model.named_modules():
        if name.endswith((".gate", ".router")):
            module.register_forward_pre_hook(
                lambda router, inputs: logits.append(
                    inputs[0].reshape(len(IDS), -1) @ router.weight.T
                )
            )
    output = model(torch.tensor([IDS]), output_router_logits=True)
    return torch.stack(output.get("router_logits") or logits).softmax(-1)


@pytest.mark.parametrize("family", ["mixtral", "granitemoe"])
def test_statistics_and_traces(tmp_path, family):
    model = random_model(family)
    model.save_pretrained(tmp_path)
    probabilities = router_probabilities(model)
    layers, tokens, experts = probabilities.shape
    weights, chosen = probabilities.topk(model.config.num_experts_per_tok)
    weights /= weights.sum(-1, keepdim=True)

    session = Session(Model(tmp_path, kv="f32"), trace=True)
    session.logits_after(IDS)
    for position in range(tokens):
        traced_experts, traced_weights = session.trace(position, chosen[:, 0].numel())
        assert traced_experts == chosen[:, position].flatten().tolist()
        assert np.allclose(traced_weights, weights[:, position].flatten(), atol=1e-4)

    saved = tmp_path / "profile.json"
    options = ["--kv", "f32", "--batch-tokens", 64, "--save", saved]
    shown = mx_json("experts", tmp_path, "--ids", id_list(IDS), *options)
    picked = torch.nn.functional.one_hot(chosen, experts).sum(2)
    for layer in range(layers):
        actual, counts = shown["layers"][layer], picked[layer].sum(0)
        means = probabilities[layer].mean(0)
        assert actual["tokens"] == tokens
        assert actual["expert_tokens"] == counts.tolist()
        assert np.allclose(actual["mean_probabilities"], means, atol=1e-5)
        balance = experts * (counts / counts.sum() * means).sum().item()
        assert actual["balance"] == pytest.approx(balance, abs=1e-4)

        pairs = torch.zeros(experts, experts, dtype=torch.long)
        for pair in json.loads(saved.read_text())["layers"][layer]["pairs"]:
            pairs[pair.get("first", 0), pair["second"]] = int(pair["tokens"])
        assert pairs.equal((picked[layer].T @ picked[layer]).triu(1))
