"""GGUF files and Mistral's layout, against the gguf package and the same model's folder."""

import json
import os

import gguf
import numpy as np
import pytest
import safetensors.numpy
from gguf_files import (
    BLOCK_TYPES,
    EXPERT_FORMS,
    Type,
    mixtral_tensors,
    random_blocks,
    read_tensors,
    write_mixtral,
)
from libmx import EmbeddedModel, Model, Session, Tokenizer, id_list, mx, mx_json
from random_models import random_ids, random_model

IDS = random_ids(40)
MISTRAL_NAMES = {
    "token_embd": "tok_embeddings",
    "output_norm": "norm",
    "blk.": "layers.",
    "attn_norm": "attention_norm",
    "attn_output": "attention.wo",
    "attn_": "attention.w",
    "ffn_gate_inp": "feed_forward.gate",
}


def score(path, *options):
    return mx_json("score", path, "--ids", id_list(IDS), "--kv", "f32", *options)["logprobs"]


def refusal(path):
    return mx("score", path, "--ids", "1,2", status=1)


@pytest.fixture(scope="module")
def model():
    return random_model("mixtral")


@pytest.fixture
def write(tmp_path, model):
    def write(tensors=None, name="model.gguf", **options):
        tensors = tensors or mixtral_tensors(model)
        return write_mixtral(tmp_path / name, model.config, tensors, **options)

    return write


@pytest.mark.parametrize("form", EXPERT_FORMS)
def test_every_form_gives_the_folders_bits(write, model, tiny_mixtral, form):
    assert score(write(mixtral_tensors(model, form))) == score(tiny_mixtral)


def test_mistrals_layout_gives_the_folders_bits(tmp_path, model, tiny_mixtral):
    tensors = {}
    for name, tensor in mixtral_tensors(model, "per-expert").items():
        for old, new in MISTRAL_NAMES.items():
            name = name.replace(old, new)
        for old, new in {"gate": "w1", "down": "w2", "up": "w3"}.items():
            if f".ffn_{old}." in name:
                name = name.replace(f"ffn_{old}", "feed_forward.experts")
                name = name.replace("weight", f"{new}.weight")
        tensors[name] = tensor
    safetensors.numpy.save_file(tensors, tmp_path / "consolidated.safetensors")
    params = {"dim": 84, "n_layers": 3, "head_dim": 14, "hidden_dim": 107, "n_heads": 6}
    params |= {"n_kv_heads": 2, "norm_eps": 1e-5, "vocab_size": 301}
    params["moe"] = {"num_experts": 7, "num_experts_per_tok": 2}
    (tmp_path / "params.json").write_text(json.dumps(params))
    assert score(tmp_path) == score(tiny_mixtral)
    (tmp_path / "params.json").write_text(json.dumps(params | {"yarn": {"factor": 4}}))
    assert "yarn" in refusal(tmp_path)


def test_split_files(write, tmp_path, tiny_mixtral):
    write(split_max_tensors=12)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    for path in (parts[0], parts[2], tmp_path):
        assert score(path) == score(tiny_mixtral)
    parts[1].unlink()
    assert "model-00002-of-00003.gguf, part 2 of 3, is missing" in refusal(parts[0])


def test_a_file_inside_another(write, tmp_path, tiny_mixtral):
    inner = write().read_bytes()
    (tmp_path / "app.apk").write_bytes(b"x" * 1001 + inner + b"y" * 50)
    descriptor = os.open(tmp_path / "app.apk", os.O_RDONLY)
    embedded = EmbeddedModel(descriptor, 1001, len(inner))
    os.close(descriptor)
    expected = Session(Model(tiny_mixtral)).logits_after(IDS)
    assert (Session(embedded).logits_after(IDS) == expected).all()


@pytest.mark.parametrize("kind", BLOCK_TYPES, ids=lambda kind: kind.name)
def test_every_block_type(tmp_path, kind):
    width = 3 * gguf.GGML_QUANT_SIZES[kind][0]
    sizes = {"hidden_size": width, "intermediate_size": width, "num_local_experts": 2}
    model = random_model("mixtral", num_hidden_layers=1, **sizes)
    generator = np.random.default_rng(1)
    tensors = mixtral_tensors(model)
    types = {name: kind for name in tensors if "norm" not in name and "gate_inp" not in name}
    tensors |= {name: random_blocks(kind, tensors[name].shape, generator) for name in types}
    blocks = write_mixtral(tmp_path / "blocks.gguf", model.config, tensors, types)

    widened = tmp_path / "widened.gguf"
    mx("quantize", blocks, widened, "--type", "F32")
    theirs, ours = read_tensors(blocks), read_tensors(widened)
    assert ours.keys() == theirs.keys()
    for name, (_, values) in theirs.items():
        np.testing.assert_array_equal(ours[name][1], values, name)

    # What is left is the rounding of activations to 8 bits.
    assert 0 < np.abs(np.subtract(score(blocks), score(widened))).mean() < 0.03
    assert score(blocks, "--threads", 1, "--batch-tokens", 1) == score(blocks)
    assert score(blocks, "--devices", "disk") == score(blocks)


@pytest.mark.parametrize("name", ["mpt", "phi-3", "refact"])
def test_tokenizer_vectors(test_data, name):
    path = test_data / f"llama.cpp/ggml-vocab-{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    tokenizer = Tokenizer(path)
    assert len(lines) > 40
    for text, line in zip(texts[: len(lines)], lines, strict=True):
        assert tokenizer.encode(text) == [int(word) for word in line.split()], repr(text)


def test_the_unknown_is_refused_by_name(write, model):
    assert "'mamba', an architecture" in refusal(write(architecture="mamba"))
    assert "clamp_kqv" in refusal(write(extra=lambda writer: writer.add_clamp_kqv(8.0)))
    assert "longrope" in refusal(
        write(extra=lambda writer: writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE))
    )
    wide = random_model("mixtral", intermediate_size=256)
    name = "blk.1.ffn_down_exps.weight"
    tensors = mixtral_tensors(wide) | {name: np.zeros((7, 84, 66), np.uint8)}
    path = write_mixtral(write(), wide.config, tensors, {name: Type.IQ2_XXS})
    assert name in refusal(path)
    assert "IQ2_XXS" in refusal(path)
    tensors = mixtral_tensors(model, "per-expert")
    del tensors["blk.2.ffn_up.5.weight"]
    assert "blk.2.ffn_up.5.weight" in refusal(write(tensors))


def test_an_unknown_pre_tokenizer_is_named_and_ids_still_work(write, tiny_mixtral):
    def vocabulary(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("poro-chat")
        writer.add_token_list([f"t{index}" for index in range(301)])

    path = write(extra=vocabulary)
    assert "'poro-chat', a pre-tokenizer" in mx("run", path, "Hello", status=1)
    assert score(path) == score(tiny_mixtral)


def test_a_file_cut_anywhere_is_named(write):
    path = write()
    whole = path.read_bytes()
    for size in [0, 3, 4, 20, 200, 1500, len(whole) // 2, len(whole) - 40]:
        path.write_bytes(whole[:size])
        assert "model.gguf" in refusal(path), size


def test_queries_keys_and_values_may_be_one_tensor(tmp_path, model):
    tensors = mixtral_tensors(model)
    apart = write_mixtral(tmp_path / "apart.gguf", model.config, tensors)
    for layer in range(model.config.num_hidden_layers):
        parts = [tensors.pop(f"blk.{layer}.attn_{part}.weight") for part in "qkv"]
        tensors[f"blk.{layer}.attn_qkv.weight"] = np.concatenate(parts)
    fused = write_mixtral(tmp_path / "fused.gguf", model.config, tensors)
    assert mx("score", fused, "--ids", "1,5,9,2") == mx("score", apart, "--ids", "1,5,9,2")
