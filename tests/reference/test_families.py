"""mx against transformers in F32, on random checkpoints."""

import numpy as np
import pytest
import torch
from libmx import Model, Session, id_list, mx_json
from quality import kl_divergence, mx_logits, reference_logits, round_to_q4_0
from random_models import edit_config, load_reference, random_ids, random_model, reference_logprobs
from safetensors import safe_open

FAMILIES = ["mixtral", "mistral", "llama", "granitemoe"]
IDS = random_ids(150)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def score(folder, ids=IDS, kv="f32"):
    return np.array(mx_json("score", folder, "--ids", id_list(ids), "--kv", kv)["logprobs"])


def assert_matches_transformers(folder, record_property, ids=IDS):
    error = np.abs(score(folder, ids) - reference_logprobs(load_reference(folder), ids)).max()
    record_property("logprob_error", error)
    assert error < 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_and_stored_type(tmp_path, record_property, family, dtype):
    random_model(family).to(dtype).save_pretrained(tmp_path, max_shard_size="200KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_matches_transformers(tmp_path, record_property)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", {"head_dim": 22}),
        ("mixtral", {"num_key_value_heads": 6}),
        ("mixtral", {"num_key_value_heads": 1, "head_dim": 130}),
        ("mixtral", {"num_experts_per_tok": 1}),
        ("mixtral", {"num_experts_per_tok": 7}),
        ("mixtral", {"num_local_experts": 70, "intermediate_size": 5}),
        ("mixtral", {"hidden_size": 1098, "intermediate_size": 1031, "head_dim": 8}),
        ("mixtral", {"tie_word_embeddings": True}),
        ("mixtral", {"sliding_window": 8}),
        ("mixtral", {"sliding_window": 1}),
        ("mistral", {"sliding_window": 65}),
        ("llama", {"tie_word_embeddings": True, "rms_norm_eps": 0.01}),
        ("granitemoe", {"tie_word_embeddings": False}),
    ],
    ids=str,
)
def test_shapes_and_switches(tmp_path, record_property, family, settings):
    random_model(family, **settings).save_pretrained(tmp_path)
    assert_matches_transformers(tmp_path, record_property)


@pytest.mark.parametrize(
    ("family", "remove", "changes"),
    [
        *[(family, ["rope_parameters", "rms_norm_eps"], {}) for family in FAMILIES],
        *[(family, ["rope_parameters", "dtype"], {"rope_theta": 500}) for family in FAMILIES],
        ("mixtral", [], {"rope_theta": 50.0, "rope_parameters": {"rope_theta": 700.0}}),
        ("mixtral", ["num_local_experts"], {"num_experts": 7}),
        ("llama", ["rope_parameters"], {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("llama", ["rope_parameters"], {"rope_scaling": LLAMA3_ROPE, "rope_theta": 5e5}),
        ("llama", [], {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 300.0}}),
        ("granitemoe", ["attention_multiplier", "logits_scaling"], {}),
    ],
    ids=str,
)
def test_config_spellings(tmp_path, record_property, family, remove, changes):
    random_model(family).save_pretrained(tmp_path)
    edit_config(tmp_path, remove, **changes)
    assert_matches_transformers(tmp_path, record_property)


def test_a_null_or_absent_window_means_full_attention(tmp_path):
    random_model("mixtral", sliding_window=8).save_pretrained(tmp_path)
    windowed = score(tmp_path, IDS[:20])
    edit_config(tmp_path, sliding_window=None)
    null = score(tmp_path, IDS[:20])
    edit_config(tmp_path, ["sliding_window"])
    assert (score(tmp_path, IDS[:20]) == null).all()
    assert np.allclose(null, reference_logprobs(load_reference(tmp_path), IDS[:20]), atol=1e-3)
    assert (windowed[:8] == null[:8]).all()
    assert (windowed[8:] != null[8:]).all()


def test_both_generations_of_keys_give_the_same_bits(tmp_path):
    random_model("mixtral").save_pretrained(tmp_path)
    edit_config(tmp_path, head_dim=None, rope_parameters={"rope_theta": 321.0})
    new = score(tmp_path)
    edit_config(tmp_path, ["head_dim", "rope_parameters"], rope_theta=321, rope_scaling=None)
    assert (score(tmp_path) == new).all()


@pytest.mark.parametrize("family", ["mixtral", "granitemoe"])
def test_classic_and_fused_experts_give_the_same_bits(tmp_path, family):
    model = random_model(family)
    for form in ("classic", "fused"):
        model.save_pretrained(tmp_path / form, save_original_format=form == "classic")
        with safe_open(tmp_path / form / "model.safetensors", "np") as file:
            names = " ".join(file.keys())
        assert ("gate_up_proj" in names) == (form == "fused")
    assert (score(tmp_path / "classic") == score(tmp_path / "fused")).all()


def test_f16_weights_give_the_same_bits_with_any_threads_and_chunks(tmp_path):
    random_model("mixtral").half().save_pretrained(tmp_path)
    command = ["score", tmp_path, "--ids", id_list(IDS)]
    alone = mx_json(*command, "--threads", 1, "--batch-tokens", 1)
    for threads, chunk in [(2, 512), (3, 37), (5, 7)]:
        assert mx_json(*command, "--threads", threads, "--batch-tokens", chunk) == alone


def test_the_f16_cache_stays_close(tiny_mixtral):
    difference = np.abs(score(tiny_mixtral, kv="f16") - score(tiny_mixtral))
    assert 0 < np.median(difference) < 0.005


@pytest.mark.parametrize("context", [32768, 65536])
def test_the_full_context(tmp_path, record_property, context):
    sizes = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}
    model = random_model("mixtral", num_hidden_layers=1, max_position_embeddings=context, **sizes)
    model.save_pretrained(tmp_path)
    ids = random_ids(context)
    actual = Session(Model(tmp_path, kv="f32")).logits_after(ids)
    with torch.no_grad():
        expected = model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1]
    error = (torch.tensor(actual).log_softmax(-1) - expected.log_softmax(-1)).abs().max().item()
    record_property("logprob_error", error)
    assert error < 1e-3


def test_rounding_distinct_random_experts(tmp_path):
    model = random_model("mixtral", hidden_size=192, intermediate_size=224)
    model.save_pretrained(tmp_path)
    sequences = [random_ids(64, seed) for seed in range(16)]
    exact = reference_logits(model, sequences)
    q8, q4 = (kl_divergence(exact, mx_logits(tmp_path, w, sequences)) for w in ("q8", "q4"))
    round_to_q4_0(model)
    assert q4 <= kl_divergence(exact, reference_logits(model, sequences))
    assert q8 < q4 / 10


@pytest.mark.parametrize(
    ("path", "total", "active"),
    [
        ("mixtral-8x7b-v0.1", 46_702_792_704, 12.9),
        ("mixtral-8x22b-v0.1", 140_620_634_112, 39.2),
        ("mixtral-8x22b-instruct-v0.1", 140_630_071_296, 39.2),
    ],
)
def test_published_parameter_counts(test_data, path, total, active):
    info = mx_json("info", test_data / "inference-sim" / path, "--weights", "q4")
    assert info["total_parameters"] == total
    assert round(info["active_parameters"] / 1e9, 1) == active
    assert info["weight_bytes"] * 8 / total <= 4.5
