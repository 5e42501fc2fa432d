import pytest
from programs import ROOT


@pytest.fixture(scope="session")
def protobuf_model(tmp_path_factory):
    """tokenizer.model is itself a protobuf message, so mx's copy of that library gets to parse."""
    import sentencepiece
    from random_models import random_model

    folder = tmp_path_factory.mktemp("model")
    sentencepiece.SentencePieceTrainer.train(
        input=ROOT / "LICENSE", model_prefix=folder / "tokenizer", vocab_size=301, minloglevel=2
    )
    random_model("mixtral").save_pretrained(folder)
    return folder
