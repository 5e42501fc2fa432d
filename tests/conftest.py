import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    if "MX_TEST_DATA" not in os.environ:
        pytest.skip("MX_TEST_DATA is not set")
    return Path(os.environ["MX_TEST_DATA"])


@pytest.fixture(scope="session")
def download():
    """Fetches a trained model. Without a network, a developer's run skips, and CI fails."""
    import huggingface_hub

    def fetch(name, **options):
        try:
            return huggingface_hub.snapshot_download(name, **options)
        except OSError as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"cannot download {name}: {error}")

    return fetch


@pytest.fixture(scope="session")
def tiny_mixtral(tmp_path_factory):
    """A random Mixtral folder with a byte-level tokenizer."""
    from random_models import byte_tokenizer, random_model

    folder = tmp_path_factory.mktemp("modèle 模型")
    random_model("mixtral").save_pretrained(folder)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def tiny_chat_model(tmp_path_factory):
    from chat_models import save_chat_model

    return save_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="session")
def tiny_adapter(tmp_path_factory):
    """A LoRA folder that adds B A to one matrix of either of those models."""
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("lora")
    torch.manual_seed(1)
    stem = "base_model.model.model.layers.0.self_attn.o_proj"
    halves = {"lora_A": torch.randn(2, 84), "lora_B": torch.randn(84, 2) / 8}
    tensors = {f"{stem}.{name}.weight": half for name, half in halves.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 2}')
    return folder


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    from libmx import BUILD
    from programs import Installation

    return Installation.of_build(BUILD, tmp_path_factory.mktemp("installed"))
