"""Switch and T5 against transformers in F32, on random checkpoints."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from libmx import id_list, mx, mx_json
from random_models import edit_config, random_ids
from random_t5 import random_t5, reference_t5_logprobs, set_capacity
from safetensors.torch import load_file, save_file
from transformers.models.t5 import modeling_t5

SOURCE = random_ids(300, seed=2)
IDS = random_ids(150)


def score(folder, *options, source=SOURCE):
    ids = ["--source-ids", id_list(source), "--ids", id_list(IDS)]
    return np.array(mx_json("score", folder, *ids, "--kv", "f32", *options)["logprobs"])


def dropped(folder, *options):
    layers = mx_json("experts", folder, "--ids", id_list(SOURCE), *options)["layers"]
    return {layer["layer"]: layer["dropped"] for layer in layers}


@pytest.fixture
def assert_matches(tmp_path, record_property):
    def check(model, *options, source=SOURCE):
        expected = reference_t5_logprobs(model, source, IDS)
        error = np.abs(score(tmp_path, *options, source=source) - expected).max()
        record_property("logprob_error", error)
        assert error < 1e-3

    return check


@pytest.mark.parametrize(("capacity", "served"), [(2, 2), (0, 0)])
@torch.no_grad()
def test_the_reference_drops_per_sequence_and_adds_nothing(capacity, served):
    """Many releases of transformers do not, so this comes before trusting it."""
    layer = random_t5(expert_capacity=capacity).encoder.block[1].layer[1]
    layer.mlp.router.classifier.weight.zero_()
    x = torch.randn(2, 5, 84)
    changed = (layer(x) != x).any(-1)
    assert changed.tolist() == [[position < served for position in range(5)]] * 2


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("switch_transformers", {}),
        ("switch_transformers", {"expert_capacity": 40}),
        ("switch_transformers", {"expert_capacity": 2}),
        ("switch_transformers", {"expert_capacity": 0}),
        ("switch_transformers", {"tie_word_embeddings": False}),
        ("switch_transformers", {"router_bias": True, "router_jitter_noise": 0.5}),
        ("switch_transformers", {"num_sparse_encoder_layers": 4, "num_sparse_decoder_layers": 2}),
        ("switch_transformers", {"num_sparse_encoder_layers": 0, "num_sparse_decoder_layers": 0}),
        ("switch_transformers", {"encoder_sparse_step": 0, "decoder_sparse_step": 0}),
        ("switch_transformers", {"encoder_sparse_step": 3, "num_experts": 70, "d_ff": 5}),
        ("t5", {}),
        ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
        ("t5", {"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu"}),
        ("t5", {"feed_forward_proj": "gated-silu", "d_kv": 64, "num_decoder_layers": 5}),
        ("t5", {"relative_attention_num_buckets": 14, "relative_attention_max_distance": 41}),
    ],
    ids=str,
)
def test_shapes_and_switches(tmp_path, assert_matches, family, settings):
    model = random_t5(family, **settings)
    model.save_pretrained(tmp_path)
    assert_matches(model)


@pytest.mark.parametrize("length", [1, 63, 64, 65, 1500])
def test_source_lengths(tmp_path, assert_matches, length):
    model = random_t5(expert_capacity=64)
    model.save_pretrained(tmp_path)
    assert_matches(model, source=random_ids(length, seed=3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_stored_types_with_a_residual_past_f16(tmp_path, assert_matches, dtype):
    model = random_t5()
    with torch.no_grad():
        model.shared.weight *= 1e3
        model.decoder.final_layer_norm.weight *= 1e-3
        model.encoder.block[0].layer[1].mlp.wo.weight *= 1e5
    model.to(dtype).save_pretrained(tmp_path)
    hidden = model.float().encoder(torch.tensor([SOURCE]), output_hidden_states=True).hidden_states
    assert hidden[1].abs().max() > 65504
    assert_matches(model)


def test_gated_experts(tmp_path, assert_matches):
    """transformers has none, so its Switch is given T5's gated blocks."""
    model = random_t5(expert_capacity=50, dense_act_fn="gelu_new", is_gated_act=True)
    for name, module in list(model.named_modules()):
        if hasattr(module, "wi"):
            model.set_submodule(name, modeling_t5.T5DenseGatedActDense(model.config))
    model.eval().save_pretrained(tmp_path)
    assert_matches(model)


def test_capacity_options(tmp_path, assert_matches):
    model = random_t5(expert_capacity=30)
    model.save_pretrained(tmp_path)
    for options, capacity in [
        (["--expert-capacity", "none"], len(SOURCE)),
        (["--expert-capacity", 7], 7),
        (["--capacity-factor", 1.1], math.ceil(11 * len(SOURCE) / 50)),
    ]:
        set_capacity(model.encoder, capacity)
        assert_matches(model, *options)


def test_dropped_tokens_are_those_over_capacity(tmp_path):
    random_t5(expert_capacity=30).save_pretrained(tmp_path)
    layers = mx_json("experts", tmp_path, "--ids", id_list(SOURCE))["layers"]
    over = {
        layer["layer"]: sum(max(0, tokens - 30) for tokens in layer["expert_tokens"])
        for layer in layers
    }
    assert list(over) == [1, 3, 5]
    assert dropped(tmp_path) == over
    assert over[1] > 0
    assert dropped(tmp_path, "--expert-capacity", "none") == {1: 0, 3: 0, 5: 0}


def test_which_layers_are_sparse(tmp_path):
    random_t5(encoder_sparse_step=1, decoder_sparse_step=1).save_pretrained(tmp_path / "all")
    assert list(dropped(tmp_path / "all")) == [0, 1, 2, 3, 4, 5]
    random_t5(encoder_sparse_step=0, decoder_sparse_step=0).save_pretrained(tmp_path / "none")
    expected = score(tmp_path / "none")
    steps = ["encoder_sparse_step", "decoder_sparse_step"]
    edit_config(tmp_path / "none", steps, num_sparse_encoder_layers=0, num_sparse_decoder_layers=0)
    assert mx_json("info", tmp_path / "none")["experts"] == 0
    assert (score(tmp_path / "none") == expected).all()


def test_jitter_changes_nothing(tmp_path):
    random_t5(router_jitter_noise=0.0).save_pretrained(tmp_path)
    calm = score(tmp_path)
    edit_config(tmp_path, router_jitter_noise=0.9)
    assert (score(tmp_path) == calm).all()


def test_the_head_under_the_decoders_name(tmp_path):
    random_t5(tie_word_embeddings=False).save_pretrained(tmp_path)
    expected = score(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["decoder.lm_head.weight"] = tensors.pop("lm_head.weight")
    save_file(tensors, tmp_path / "model.safetensors")
    assert (score(tmp_path) == expected).all()


@torch.no_grad()
def test_embeddings(tmp_path):
    model = random_t5(expert_capacity=40)
    model.save_pretrained(tmp_path)
    expected = model.encoder(torch.tensor([SOURCE])).last_hidden_state[0].numpy()
    command = ["embed", tmp_path, "--ids", id_list(SOURCE), "--kv", "f32"]
    assert np.allclose(mx_json(*command, "--per-token")["embedding"], expected, atol=1e-4)
    assert np.allclose(mx_json(*command)["embedding"], expected.mean(0), atol=1e-4)


def test_other_activations_are_refused_by_name(tmp_path):
    random_t5("t5", feed_forward_proj="gated-relu").save_pretrained(tmp_path)
    assert "dense_act_fn" in mx("info", tmp_path, status=1)


def test_an_encoder_alone_is_refused_as_such(tmp_path):
    transformers.T5EncoderModel(random_t5("t5").config).save_pretrained(tmp_path)
    assert "without its decoder" in mx("embed", tmp_path, "--ids", "5", status=1)


@pytest.mark.parametrize(
    ("settings", "length"),
    [({}, 512), ({"max_length": 8}, 7), ({"max_length": 8, "max_new_tokens": 600}, 600)],
)
def test_an_answer_that_never_ends_is_cut(tmp_path, settings, length):
    random_t5().save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    result = json.loads(mx("run", tmp_path, "--batch", "-", "--ignore-eos", stdin=b'{"ids": [5]}'))
    assert (len(result["ids"]), result["finish"]) == (length, "length")


BASE_8 = {"d_ff": 3072, "encoder_sparse_step": 2, "decoder_sparse_step": 2}
C_2048 = {
    "d_model": 2080,
    "d_ff": 6144,
    "num_heads": 30,
    "num_layers": 15,
    "num_decoder_layers": 15,
    "num_experts": 2048,
    "encoder_sparse_step": 1,
    "decoder_sparse_step": 1,
    "tie_word_embeddings": False,
}


@pytest.mark.parametrize(
    ("config", "parameters"), [(BASE_8, 619_339_008), (C_2048, pytest.approx(1.571e12, rel=1e-3))]
)
def test_published_parameter_counts(tmp_path, config, parameters):
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"model_type": "switch_transformers"})
    )
    assert mx_json("info", tmp_path)["total_parameters"] == parameters
