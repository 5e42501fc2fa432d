import json
import shutil
import sys
from pathlib import Path

import pytest
from libmx import BUILD
from programs import ROOT

DECODERS = ["ibm-granite/granite-3.1-1b-a400m-instruct", "mistralai/Mixtral-8x7B-Instruct-v0.1"]


@pytest.fixture(scope="session")
def model(tmp_path_factory, tiny_chat_model):
    """It stops after 32 tokens, as the samples that set a limit do."""
    folder = tmp_path_factory.mktemp("manual") / "model"
    shutil.copytree(tiny_chat_model, folder)
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": 32}))
    return folder


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory, model):
    """Holds tiny models under the names that the manual uses, so that samples run as written."""
    from random_models import byte_tokenizer
    from random_t5 import random_t5

    cache = tmp_path_factory.mktemp("hub")
    random_t5("t5").save_pretrained(t5 := cache / "t5")
    byte_tokenizer().save(str(t5 / "tokenizer.json"))
    commit = "0" * 40
    for name, folder in (dict.fromkeys(DECODERS, model) | {"google-t5/t5-small": t5}).items():
        repository = cache / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
    return cache


@pytest.fixture
def checkout(tmp_path, monkeypatch, installation, hub_cache, model, tiny_adapter):
    """Enters a folder like a reader's, offline, where each placeholder names a real file."""
    links = {"MODEL": model, "TINY_MODEL": model, "LORA_FOLDER": tiny_adapter, "build": BUILD}
    links |= {"sample.txt": tmp_path / "text"} | {n: ROOT / n for n in ("examples", "include")}
    (tmp_path / "text").write_text("Each token goes to a few of the experts.")
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    monkeypatch.chdir(tmp_path)

    prefix = installation.prefix
    monkeypatch.setenv("PATH", f"{prefix}/bin:{Path(sys.executable).parent}", prepend=":")
    variables = {
        "PKG_CONFIG_PATH": prefix / "lib/pkgconfig",
        "LD_LIBRARY_PATH": prefix / "lib",
        "PYTHONPATH": BUILD / "python",
        "HF_HOME": tmp_path / "hf",
        "HF_HUB_CACHE": hub_cache,
        "PYTHONWARNINGS": "error::UserWarning",  # as when `hf` ignores an option
        "HF_HUB_OFFLINE": 1,
        "HF_HUB_DISABLE_UPDATE_CHECK": 1,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path
