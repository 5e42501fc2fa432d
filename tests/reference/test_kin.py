"""The families that descend from Mixtral, on random checkpoints."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor

import mxinfer
import numpy as np
import pytest
import torch
from libmx import BUILD, id_list, mx, mx_json
from other_families import save_deepseek_moe, save_grok
from random_models import KIN, YARN, edit_config, random_ids, random_model, reference_logprobs
from safetensors.torch import load_file, save_file

IDS = random_ids(150)
SIMULATED = {"MX_PLUGIN_DIR": str(BUILD / "simulated")}


def score(path, *options, ids=IDS, kv="f32", env=None):
    command = ["score", path, "--ids", id_list(ids), "--kv", kv, *options]
    return np.array(mx_json(*command, env=env)["logprobs"])


def error_of(path, model, *options, ids=IDS, env=None):
    return np.abs(score(path, *options, ids=ids, env=env) - reference_logprobs(model, ids)).max()


@pytest.fixture(scope="module", params=[*KIN, "deepseek", "grok"])
def saved(request, tmp_path_factory):
    """A checkpoint's path, and the model in transformers."""
    path = tmp_path_factory.mktemp(request.param)
    if request.param == "grok":
        return path / "grok.gguf", save_grok(path / "grok.gguf")
    if request.param == "deepseek":
        return path, save_deepseek_moe(path)
    model = random_model(request.param)
    model.save_pretrained(path)
    return path, model


def test_log_probabilities(saved, record_property):
    record_property("logprob_error", error := error_of(*saved))
    assert error < 1e-3


def test_rounded_weights_and_cache_stay_close(saved):
    exact = score(saved[0])
    assert 0 < np.median(np.abs(score(saved[0], kv="f16") - exact)) < 0.01
    rounded = copy.deepcopy(saved[1])
    for name, weight in rounded.named_parameters():
        for block in weight.data.split(32, -1) if weight.ndim > 1 and "bias" not in name else []:
            step = block.abs().amax(-1, keepdim=True).clamp(1e-9) / 127
            block.copy_((block / step).round() * step)
    of_weights_alone = np.median(np.abs(reference_logprobs(rounded, IDS) - exact))
    # mx rounds the activations as well.
    assert 0 < np.median(np.abs(score(saved[0], "--weights", "q8") - exact)) < 2 * of_weights_alone


@pytest.mark.parametrize("weights", ["stored", "q4"])
def test_the_same_bits_whatever_the_chunks_and_the_map(saved, weights):
    def bits(*options):
        return score(saved[0], "--weights", weights, *options, kv="f16").tolist()

    alone = bits("--threads", 1, "--batch-tokens", 1)
    assert bits("--threads", 3, "--batch-tokens", 67, "--devices", "cpu:0,cpu:1") == alone
    assert bits("--devices", "disk") == alone


def test_the_same_bits_in_a_batch_and_after_saving(saved, tmp_path):
    def run(seed):
        with model.session(temperature=0, ignore_eos=True) as session:
            session.append(random_ids(5 + 20 * seed, seed))
            session.step()
            session.save(tmp_path / f"{seed}.mx")
        with model.session() as session:
            session.restore(tmp_path / f"{seed}.mx")
            for _ in range(8):
                session.step()
            return session.logits.tolist()

    with mxinfer.Model(saved[0]) as model, ThreadPoolExecutor(5) as pool:
        assert list(pool.map(run, range(5))) == [run(seed) for seed in range(5)]


@pytest.mark.skipif(not (BUILD / "simulated").exists(), reason="built without the CUDA toolkit")
def test_on_a_simulated_gpu(saved):
    # A pass of 67 tokens takes the kernels for many rows, and the next those for a few.
    options = ["--devices", "cuda:0", "--batch-tokens", 67]
    assert error_of(*saved, *options, ids=IDS[:71], env=SIMULATED) < 1e-3


def test_as_gguf(saved, tmp_path):
    path = tmp_path / "own.gguf"
    mx("quantize", saved[0], path, "--type", "F32")
    assert (score(path) == score(saved[0])).all()
    # Other programs write the standard keys alone.
    path.write_bytes(path.read_bytes().replace(b"mx.config", b"mx.nobody"))
    assert error_of(path, saved[1]) < 1e-3


GROUPS = {"topk_method": "group_limited_greedy", "n_group": 3, "topk_group": 2}
WHOLE_BLOCKS = {"kv_lora_rank": 64, "qk_nope_head_dim": 32, "v_head_dim": 32}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("olmoe", {"clip_qkv": 1.0, "attention_bias": True, "norm_topk_prob": True}),
        ("qwen2_moe", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2}),
        ("qwen2_moe", {"decoder_sparse_step": 2, "tie_word_embeddings": True}),
        ("qwen3_moe", {"mlp_only_layers": [1], "attention_bias": True}),
        ("qwen3_moe", {"mlp_only_layers": [0, 1, 2]}),
        ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 9}),
        ("qwen3_moe", {"rope_parameters": YARN | {"rope_theta": 1e6, "attention_factor": 0.9}}),
        ("gpt_oss", {"layer_types": ["full_attention", *["sliding_attention"] * 2]}),
        ("deepseek_v2", GROUPS | {"routed_scaling_factor": 3.0, "q_lora_rank": 40}),
        ("deepseek_v2", WHOLE_BLOCKS | {"rope_parameters": YARN | {"rope_theta": 1e4}}),
        ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False}),
        ("deepseek_v3", {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 0}),
        ("dbrx", {"ffn_config": {"ffn_hidden_size": 9, "moe_normalize_expert_weights": None}}),
        (
            "mixtral",
            {"head_dim": 14, "rope_parameters": YARN | {"rope_theta": 1e4, "beta_fast": 4}},
        ),
    ],
    ids=str,
)
def test_switches(tmp_path, family, settings):
    model = random_model(family, **settings)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert error_of(tmp_path, model) < 1e-3


@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3"])
def test_a_context_of_several_segments(tmp_path, family):
    model = random_model(family, max_position_embeddings=2048, num_hidden_layers=2)
    model.save_pretrained(tmp_path)
    assert error_of(tmp_path, model, "--batch-tokens", 3, ids=random_ids(1100)) < 1e-3


def test_dbrx_takes_its_rope_base_from_where_it_is_published(tmp_path):
    model = random_model("dbrx", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    model.save_pretrained(tmp_path)
    attention = {"kv_n_heads": 2, "clip_qkv": 2.0, "rope_theta": 50}
    edit_config(tmp_path, attn_config=attention, rope_parameters={"rope_theta": 1e4})
    assert error_of(tmp_path, model) < 1e-3


def test_gpt_oss_in_mxfp4(tmp_path):
    model = random_model("gpt_oss", hidden_size=96, intermediate_size=64)
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for name, weight in model.named_parameters():
        if weight.ndim == 3:
            codes = torch.randint(16, weight.mT.shape)
            weight.data = (torch.cat([levels, -levels])[codes] / 32).mT.contiguous()
            pairs = codes.unflatten(-1, (-1, 16, 2)).byte()
            tensors[f"{name}_blocks"] = pairs[..., 0] | pairs[..., 1] << 4
            tensors[f"{name}_scales"] = torch.full(pairs.shape[:-2], 127 - 5, dtype=torch.uint8)
            del tensors[name]
    save_file(tensors, tmp_path / "model.safetensors")
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    # Activations are rounded to 8 bits.
    assert np.median(np.abs(score(tmp_path) - reference_logprobs(model, IDS))) < 0.02


def test_only_the_extra_prediction_layer_may_be_left_over(tmp_path):
    model = random_model("deepseek_v3")
    model.save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    save_file(load_file(path) | {"model.layers.3.eh_proj.weight": torch.zeros(2, 2)}, path)
    assert error_of(tmp_path, model) < 1e-3
    save_file(load_file(path) | {"model.layers.2.eh_proj.weight": torch.zeros(2, 2)}, path)
    assert "model.layers.2.eh_proj.weight" in mx("info", tmp_path, status=1)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("gpt_oss", {"swiglu_limit": 5.0}),
        ("deepseek_v2", {"norm_topk_prob": True}),
        ("deepseek_v2", {"scoring_func": "sigmoid"}),
        ("deepseek_v3", {"topk_method": "other"}),
        ("deepseek_v3", {"n_group": 5}),
        ("deepseek_v3", {"attention_bias": True}),
        ("qwen3_moe", {"hidden_act": "gelu"}),
    ],
    ids=str,
)
def test_other_maths_is_refused_by_name(tmp_path, family, change):
    random_model(family).config.save_pretrained(tmp_path)
    edit_config(tmp_path, **change)
    assert next(iter(change)) in mx("info", tmp_path, status=1)


@pytest.mark.parametrize(
    ("config", "total", "kv_numbers"),
    [
        ("inference-sim/qwen3-30b-a3b/config.json", 30_532_122_624, 48 * 1024),
        ("aiconfigurator/Qwen--Qwen3-30B-A3B-FP8_config.json", 30_532_122_624, 48 * 1024),
        ("aiconfigurator/Qwen--Qwen3-235B-A22B_config.json", 235_093_634_560, 94 * 1024),
        ("aiconfigurator/openai--gpt-oss-20b_config.json", 20_914_757_184, 24 * 1024),
        ("aiconfigurator/openai--gpt-oss-120b_config.json", 116_829_156_672, 36 * 1024),
        ("inference-sim/deepseek-v2-lite/config.json", 15_706_484_224, 27 * 576),
        ("aiconfigurator/deepseek-ai--DeepSeek-V3_config.json", 671_026_419_200, 61 * 576),
    ],
)
def test_published_sizes(test_data, tmp_path, config, total, kv_numbers):
    shutil.copy(test_data / config, tmp_path / "config.json")
    info = mx_json("info", tmp_path)
    assert info["total_parameters"] == total
    assert info["kv_bytes_per_token"] == 2 * kv_numbers


def test_yarn_alone_lengthens_the_context(tmp_path):
    random_model("qwen3_moe", max_position_embeddings=80).config.save_pretrained(tmp_path)
    edit_config(tmp_path, rope_scaling=YARN)
    assert mx_json("info", tmp_path)["context_length"] == 512
