"""LoRA adapters, against the model that PEFT merges."""

import json

import mxinfer
import numpy as np
import peft
import pytest
import torch
from libmx import id_list, mx, mx_json
from random_models import random_ids, random_model, reference_logprobs
from safetensors.torch import load_file, save_file

IDS = random_ids(80)
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
EVERYTHING = {"target_modules": ATTENTION, "target_parameters": [*EXPERTS, "mlp.gate.weight"]}
LATENT = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]


def score(path, *options):
    command = ["score", path, "--ids", id_list(IDS), "--kv", "f32", *options]
    return np.array(mx_json(*command)["logprobs"])


@torch.no_grad()
def save_both(model, folder, **settings):
    """Writes `base` and `lora`, and returns the merged model's log-probabilities."""
    model.save_pretrained(folder / "base")
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, lora_alpha=5, **settings))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.normal_(0, 0.2)
    adapted.save_pretrained(folder / "lora")
    return reference_logprobs(adapted.merge_and_unload(), IDS)


def edit_adapter(folder, **changes):
    path = folder / "lora/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", EVERYTHING),
        ("mixtral", {"target_modules": ["w1", "w2", "w3", "gate"]}),
        ("mixtral", {"target_modules": [], "target_parameters": EXPERTS[1:]}),
        ("llama", {"target_modules": ["down_proj", "lm_head"], "use_rslora": True}),
        ("llama", {"target_modules": ATTENTION, "alpha_pattern": {r"1\.self_attn.[qk]_proj": 11}}),
        ("qwen2_moe", {"target_modules": "all-linear", "rank_pattern": {"v_proj": 5}}),
        ("qwen3_moe", EVERYTHING | {"alpha_pattern": {"gate": 11, "down_proj": 7}}),
        ("gpt_oss", EVERYTHING | {"target_parameters": [*EXPERTS, "mlp.router.weight"]}),
        ("deepseek_v3", EVERYTHING | {"target_modules": LATENT}),
        ("dbrx", {"target_modules": ["Wqkv", "out_proj", "layer"]}),
    ],
    ids=str,
)
def test_it_gives_what_the_merged_model_does(tmp_path, record_property, family, settings):
    expected = save_both(random_model(family), tmp_path, **settings)
    assert np.abs(score(tmp_path / "base") - expected).max() > 0.1
    mx("quantize", tmp_path / "base", tmp_path / "base.gguf", "--type", "F32")
    for base in ("base", "base.gguf"):
        error = np.abs(score(tmp_path / base, "--adapter", tmp_path / "lora") - expected).max()
        record_property("logprob_error", error)
        assert error < 1e-3


def test_one_matrix_of_one_expert_as_transformers_4_names_it(tmp_path):
    model = random_model("mixtral")
    model.save_pretrained(tmp_path / "base", save_original_format=False)
    a, b = torch.randn(2, 107), torch.randn(84, 2) / 8
    model.model.layers[1].mlp.experts.down_proj.data[4] += b @ a * 6 / 2
    stem = "base_model.model.model.layers.1.block_sparse_moe.experts.4.w2"
    (lora := tmp_path / "lora").mkdir()
    torch.save({f"{stem}.lora_A.weight": a, f"{stem}.lora_B.weight": b}, lora / "adapter_model.bin")
    (lora / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 6}')
    actual = score(tmp_path / "base", "--adapter", lora)
    assert np.abs(actual - reference_logprobs(model, IDS)).max() < 1e-3


def test_on_blocks_on_disk_and_from_python(tmp_path):
    model = random_model("mixtral", hidden_size=96, intermediate_size=128, num_experts_per_tok=7)
    expected = save_both(model, tmp_path, **EVERYTHING)
    mx("quantize", tmp_path / "base", base := tmp_path / "base.gguf", "--type", "Q8_0")
    actual = score(base, "--adapter", tmp_path / "lora")
    assert np.median(np.abs(actual - expected)) < np.median(np.abs(score(base) - expected)) / 10
    assert (score(base, "--adapter", tmp_path / "lora", "--devices", "disk") == actual).all()
    with mxinfer.Model(base, adapter=tmp_path / "lora", kv="f32") as adapted:
        session = adapted.session()
        session.append(IDS[:1])
        assert np.allclose(session.score(IDS[1:]), actual, atol=1e-6)


def test_what_does_not_fit_is_refused_by_name(tmp_path):
    def refusal(base):
        return mx("info", tmp_path / base, "--adapter", tmp_path / "lora", status=1)

    save_both(random_model("mixtral"), tmp_path, **EVERYTHING)
    random_model("mixtral", head_dim=8).save_pretrained(tmp_path / "narrower")
    assert "q_proj.weight has shape [84, 84]" in refusal("narrower")
    random_model("mixtral", num_hidden_layers=2).save_pretrained(tmp_path / "shorter")
    assert "model.layers.2." in refusal("shorter")
    random_model("mixtral", num_local_experts=5).save_pretrained(tmp_path / "fewer")
    assert "5 experts" in refusal("fewer")

    path = tmp_path / "lora/adapter_model.safetensors"
    save_file(load_file(path) | {"base_model.model.lm_head.weight": torch.zeros(1)}, path)
    assert "lm_head.weight" in refusal("base")
    edit_adapter(tmp_path, use_dora=True)
    assert "use_dora" in refusal("base")
    edit_adapter(tmp_path, peft_type="IA3")
    assert "IA3" in refusal("base")


def test_a_tied_head_a_further_layer_and_an_altered_base_are_refused(tmp_path):
    def refusal():
        return mx("info", tmp_path / "base", "--adapter", tmp_path / "lora", status=1)

    save_both(random_model("llama", tie_word_embeddings=True), tmp_path, target_modules=["lm_head"])
    assert "tied" in refusal()
    save_both(random_model("deepseek_v3"), tmp_path, target_modules=["o_proj"])
    random_model("deepseek_v3", num_hidden_layers=2).save_pretrained(tmp_path / "base")
    assert "model.layers.2." in refusal()
    edit_adapter(tmp_path, init_lora_weights="OLoRA")
    assert "OLoRA" in refusal()
