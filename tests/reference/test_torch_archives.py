"""Checkpoints as torch.save writes them."""

import json
import shutil
import zipfile

import pytest
import torch
from libmx import EmbeddedModel, Model, Session, id_list, mx, mx_json
from random_models import random_ids
from random_t5 import random_t5, save_as_bin

IDS = ["--source-ids", id_list(random_ids(20, seed=2)), "--ids", id_list(random_ids(20))]


@pytest.fixture(scope="module")
def model():
    """BF16 with F32 routers in the encoder, as switch-base-8 is published."""
    model = random_t5().bfloat16()
    model.encoder.block[1].layer[1].mlp.router.float()
    return model


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("safetensors")
    model.save_pretrained(folder)
    return mx_json("score", folder, *IDS), mx_json("info", folder)


def assert_the_same(path, expected):
    assert (mx_json("score", path, *IDS), mx_json("info", path)) == expected


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("keep_vars", [False, True])
def test_one_file(tmp_path, model, expected, protocol, keep_vars):
    save_as_bin(model, tmp_path, model.state_dict(keep_vars=keep_vars), pickle_protocol=protocol)
    assert_the_same(tmp_path, expected)


def test_parameters_that_carry_attributes(tmp_path, model, expected):
    state = {name: torch.nn.Parameter(value) for name, value in model.state_dict().items()}
    for parameter in state.values():
        parameter.was_initialized = True
    save_as_bin(model, tmp_path, state)
    assert b"_rebuild_parameter_with_state" in (tmp_path / "pytorch_model.bin").read_bytes()
    assert_the_same(tmp_path, expected)


def test_shards(tmp_path, model, expected):
    model.config.save_pretrained(tmp_path)
    state = {name: value for name, value in model.state_dict().items() if name != "lm_head.weight"}
    files = {name: f"pytorch_model-{index % 3}.bin" for index, name in enumerate(state)}
    for file in set(files.values()):
        torch.save({name: state[name] for name in state if files[name] == file}, tmp_path / file)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert_the_same(tmp_path, expected)
    (tmp_path / "pytorch_model-1.bin").unlink()
    assert "pytorch_model-1.bin" in mx("info", tmp_path, status=1)


@pytest.mark.parametrize(
    "view",
    [
        lambda tensor: tensor.t().contiguous().t(),
        lambda tensor: torch.stack([tensor + 1, tensor])[1],
        lambda tensor: torch.stack([tensor + 1, tensor], dim=-1)[..., 1],
    ],
    ids=["transposed", "offset", "interleaved"],
)
def test_views_of_a_storage(tmp_path, model, expected, view):
    state = {name: view(value) for name, value in model.state_dict().items()}
    del state["lm_head.weight"]
    save_as_bin(model, tmp_path, state)
    assert_the_same(tmp_path, expected)


def rewrite(path, change=lambda name, data: data, **options):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_zip64(tmp_path, monkeypatch, model, expected):
    save_as_bin(model, tmp_path)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rewrite(tmp_path / "pytorch_model.bin")
    assert b"PK\6\6" in (tmp_path / "pytorch_model.bin").read_bytes()[-200:]
    assert_the_same(tmp_path, expected)


def test_a_zip_of_the_whole_folder(tmp_path, model, expected):
    save_as_bin(model, tmp_path / "model")
    archive = shutil.make_archive(tmp_path / "model", "zip", tmp_path, "model")
    assert "zip -0" in mx("info", archive, status=1)
    rewrite(archive)
    assert_the_same(archive, expected)


def test_a_zip_inside_another_file(tmp_path, tiny_mixtral):
    """As an Android package holds an asset."""
    rewrite(shutil.make_archive(tmp_path / "model", "zip", tiny_mixtral))
    asset = (tmp_path / "model.zip").read_bytes()
    (tmp_path / "package").write_bytes(b"x" * 1001 + asset + b"y" * 99)
    with open(tmp_path / "package", "rb", buffering=0) as package:
        embedded = Session(EmbeddedModel(package.fileno(), 1001, len(asset)))
        assert package.tell() == 0
        for offset, length, cause in [
            (1000, len(asset), "a ZIP"),
            (1001, len(asset) - 1, "cut short"),
            (1001, len(asset) + 100, "not within"),
            (-1, 10, "not within"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                EmbeddedModel(package.fileno(), offset, length)
    with pytest.raises(RuntimeError, match="descriptor -1"):
        EmbeddedModel(-1, 0, 0)
    plain = Session(Model(tiny_mixtral))
    for session in (embedded, plain):
        session.append_text("Hello")
    assert (embedded.logits_after([5]) == plain.logits_after([5])).all()


@pytest.mark.parametrize("kept", [0, 2, 0.001, 0.5, 0.999, -1])
def test_a_cut_archive(tmp_path, model, kept):
    save_as_bin(model, tmp_path)
    path = tmp_path / "pytorch_model.bin"
    data = path.read_bytes()
    path.write_bytes(data[: kept if isinstance(kept, int) else int(kept * len(data))])
    assert "pytorch_model.bin is cut short" in mx("score", tmp_path, *IDS, status=1)


def test_a_short_storage(tmp_path, model):
    save_as_bin(model, tmp_path)
    rewrite(tmp_path / "pytorch_model.bin", lambda name, data: data[: -2 if "/0" in name else None])
    assert "past the end of its storage" in mx("info", tmp_path, status=1)


@pytest.mark.parametrize("protocol", [2, 4])
def test_another_callable_is_named_and_not_run(tmp_path, model, protocol):
    class Copies:
        def __reduce__(self):
            return shutil.copyfile, (str(tmp_path / "config.json"), str(tmp_path / "ran"))

    save_as_bin(model, tmp_path, model.state_dict() | {"x": Copies()}, pickle_protocol=protocol)
    assert "the callable shutil.copyfile" in mx("score", tmp_path, *IDS, status=1)
    assert not (tmp_path / "ran").exists()


def test_other_things_that_torch_saves(tmp_path, model):
    save_as_bin(model, tmp_path, _use_new_zipfile_serialization=False)
    assert "before 1.6" in mx("info", tmp_path, status=1)
    save_as_bin(model, tmp_path, {"epoch": 3, "model": model.state_dict()})
    assert "'epoch' is not a tensor" in mx("info", tmp_path, status=1)
    save_as_bin(model, tmp_path, {k: v.double() for k, v in model.state_dict().items()})
    assert "has type F64" in mx("info", tmp_path, status=1)
