"""What `mx quantize` writes, as the gguf package and mx read it."""

import json
import shutil

import gguf
import numpy as np
import pytest
from gguf_files import Type, mixtral_tensors, read_tensors
from libmx import Tokenizer, id_list, mx, mx_json
from random_models import byte_tokenizer, random_ids, random_model
from random_t5 import random_t5

IDS = ["--ids", id_list(random_ids(40))]
TEXTS = ["", " Hello,  world!\n\n1234567", "don't <s> 漢字 🦙\t", "<extra_id_0>. e\u0301 ﬁ"]


def quantize(source, folder, kind="F32"):
    mx("quantize", source, folder / "out.gguf", "--type", kind)
    return folder / "out.gguf"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    sizes = {"hidden_size": 768, "intermediate_size": 256, "num_local_experts": 2}
    model = random_model("mixtral", num_hidden_layers=1, **sizes)
    model.save_pretrained(folder)
    return folder, mixtral_tensors(model)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", {"head_dim": 22}),
        ("mistral", {"sliding_window": 8}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 900.0}}),
        ("granitemoe", {}),
    ],
    ids=str,
)
def test_a_decoder_keeps_its_results(tmp_path, family, settings):
    random_model(family, **settings).save_pretrained(tmp_path / "hf")
    written = mx_json("score", quantize(tmp_path / "hf", tmp_path), *IDS, "--kv", "f32")
    original = mx_json("score", tmp_path / "hf", *IDS, "--kv", "f32")
    np.testing.assert_allclose(written["logprobs"], original["logprobs"], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("switch_transformers", {"expert_capacity": 3}), ("t5", {"feed_forward_proj": "gated-gelu"})],
    ids=str,
)
def test_an_encoder_decoder_keeps_its_bits(tmp_path, family, settings):
    random_t5(family, **settings).save_pretrained(tmp_path / "hf")
    ids = [*IDS, "--source-ids", id_list(random_ids(30, 2))]
    written = quantize(tmp_path / "hf", tmp_path)
    assert mx_json("score", written, *ids) == mx_json("score", tmp_path / "hf", *ids)


# The limits are the error of rounding normal values in each type, with a few per cent to spare.
@pytest.mark.parametrize(
    ("recipe", "kind", "limit"),
    [
        ("Q4_0", Type.Q4_0, 0.087),
        ("Q4_K_M", Type.Q4_K, 0.073),
        ("q5_k_m", Type.Q5_K, 0.037),
        ("Q6_K", Type.Q6_K, 0.0185),
        ("Q8_0", Type.Q8_0, 0.0055),
        ("BF16", Type.BF16, 0.0018),
        ("F16", Type.F16, 0.00022),
    ],
)
def test_each_recipe(wide, tmp_path, recipe, kind, limit):
    folder, exact = wide
    written = read_tensors(quantize(folder, tmp_path, recipe))
    assert written.keys() == exact.keys()
    assert written["blk.0.ffn_up_exps.weight"][0] == kind
    assert written["blk.0.ffn_gate_inp.weight"][0] == Type.F32
    for name, values in exact.items():
        assert np.linalg.norm(written[name][1] - values) < limit * np.linalg.norm(values), name


@pytest.mark.parametrize(
    ("source", "name", "size"),
    [
        ("mistral-common/tokenizer.model.v1", "tokenizer.model", 32000),
        ("mistral-common/mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model", 32800),
        ("fms-hf-tuning/granite/tokenizer.json", "tokenizer.json", 49155),
        ("sd-scripts/t5/spiece.model", "spiece.model", 32128),
    ],
)
def test_the_tokenizer_and_template_go_along(test_data, tmp_path, source, name, size):
    folder = tmp_path / "hf"
    model = (
        random_t5("t5", vocab_size=size)
        if name == "spiece.model"
        else random_model("mixtral", vocab_size=size, num_hidden_layers=1)
    )
    model.save_pretrained(folder)
    shutil.copy(test_data / source, folder / name)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ 'é' }}"}))
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
    path = quantize(folder, tmp_path, "F16")
    assert "{{ 'é' }}".encode() in path.read_bytes()
    assert b"{{ tools }}" in path.read_bytes()
    # Other programs read the standard keys alone.
    standard = tmp_path / "standard.gguf"
    standard.write_bytes(path.read_bytes().replace(b".huggingface.json", b".huggingface.nope"))
    expected = Tokenizer(folder)
    for written in (Tokenizer(path), Tokenizer(standard)):
        for text in TEXTS:
            ids = expected.encode(text, parse_control=True)
            assert written.encode(text, parse_control=True) == ids, repr(text)
            assert written.decode(ids) == expected.decode(ids)


def test_nothing_is_lost_on_failure(tiny_mixtral, tmp_path):
    path = quantize(tiny_mixtral, tmp_path)
    before = path.read_bytes()
    assert gguf.GGUFReader(path).fields["general.architecture"].contents() == "llama"
    assert "the model itself" in mx("quantize", path, path, status=1)
    random_model("mixtral").save_pretrained(own := tmp_path / "own")
    assert "not a GGUF file" in mx("quantize", own, own / "model.safetensors", status=1)
    assert "'Q9'" in mx("quantize", tiny_mixtral, path, "--type", "Q9", status=1)
    damaged = random_model("mixtral")
    damaged.lm_head.weight.data[5, 5] = float("nan")
    damaged.save_pretrained(tmp_path / "hf")
    assert "output.weight" in mx("quantize", tmp_path / "hf", path, status=1)
    assert path.read_bytes() == before
    assert sorted(child.name for child in tmp_path.iterdir()) == ["hf", "out.gguf", "own"]


def test_the_templates_end_token_is_the_tokenizers(tmp_path):
    folder = tmp_path / "hf"
    random_model("mixtral", eos_token_id=[256, 257]).save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<end>", "<turn>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<turn>"}))
    fields = gguf.GGUFReader(quantize(folder, tmp_path, "F32")).fields
    ends = [fields[f"tokenizer.ggml.{role}_token_id"].contents() for role in ("eos", "eot")]
    assert ends == [257, 256]
