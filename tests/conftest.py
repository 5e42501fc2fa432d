import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    if "MX_TEST_DATA" not in os.environ:
        pytest.skip("MX_TEST_DATA is not set")
    return Path(os.environ["MX_TEST_DATA"])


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
