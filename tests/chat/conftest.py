import json
import shutil
from pathlib import Path

import pytest
from chat_support import Driver
from libmx import BUILD


@pytest.fixture(scope="session")
def chat():
    driver = Driver(BUILD / "bin/chat_driver")
    yield driver
    driver.close()


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """Makes a folder with a byte-level tokenizer that has these tokens too, and these files."""
    from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

    def make(controls=("<s>", "</s>"), markers=(), files=None, **config):
        folder = tmp_path_factory.mktemp("chat")
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        merges = [("Ċ", "Ċ"), (".", "Ċ"), ("<", "|"), ("Ġ", "<"), ('"', ":")]
        pieces = alphabet + ["".join(merge) for merge in merges]
        tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(list(controls))
        tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in markers])
        tokenizer.save(str(folder / "tokenizer.json"))
        config = {"bos_token": controls[0], "eos_token": controls[1], **config}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        for name, text in (files or {}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        return folder

    return make


@pytest.fixture(scope="session")
def plain_model(model_folder):
    return model_folder()


@pytest.fixture(scope="session")
def models(test_data, model_folder, tmp_path_factory):
    """A folder for each template in the test data. Only some come with a real vocabulary."""
    qwen = (
        ["<|im_start|>", "<|im_end|>"],
        ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"],
    )
    qwen3 = (qwen[0], [*qwen[1], "<think>", "</think>"])
    harmony = (
        [
            f"<|{name}|>"
            for name in ["start", "return", "end", "message", "channel", "constrain", "call"]
        ],
        [],
    )
    mistral = ["<s>", "</s>", "[TOOL_CALLS]"] + [
        f"[{end}{name}]"
        for name in ("INST", "AVAILABLE_TOOLS", "TOOL_RESULTS")
        for end in ("", "/")
    ]
    deepseek_tags = ["User", "Assistant", "tool▁sep"] + [
        f"tool▁{what}▁{end}" for what in ("calls", "call", "output") for end in ("begin", "end")
    ]
    deepseek = (
        ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"],
        [f"<｜{tag}｜>" for tag in deepseek_tags] + ["<think>", "</think>"],
    )
    granite, phi = (
        test_data / "fms-hf-tuning/granite",
        test_data / "onnxruntime-extensions/phi-3-mini",
    )

    def read(path):
        text = (test_data / path).read_text(encoding="utf-8")
        return json.loads(text)["chat_template"] if path.endswith(".json") else text

    def make(path, vocabulary):
        if not isinstance(vocabulary, Path):
            return model_folder(*vocabulary, chat_template=read(path))
        folder = tmp_path_factory.mktemp("chat")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(vocabulary / name, folder / name)
        (folder / "chat_template.jinja").write_text(read(path), encoding="utf-8")
        return folder

    sources = {
        "granite-3.3": (
            "ik_llama.cpp/templates/ibm-granite-granite-3.3-2B-Instruct.jinja",
            granite,
        ),
        "phi-3.5": ("llama.cpp/templates/microsoft-Phi-3.5-mini-instruct.jinja", phi),
        "qwen2.5": ("llama.cpp/templates/Qwen-Qwen2.5-7B-Instruct.jinja", qwen),
        "qwen3": ("ik_llama.cpp/templates/Qwen-Qwen3-0.6B.jinja", qwen3),
        "qwen3-later": ("onnxruntime-extensions/qwen3/tokenizer_config.json", qwen3),
        "gpt-oss": ("ik_llama.cpp/templates/openai-gpt-oss-120b.jinja", harmony),
        "gpt-oss-first": ("onnxruntime-extensions/gpt-oss/chat_template.jinja", harmony),
        "deepseek": ("ik_llama.cpp/templates/deepseek-ai-DeepSeek-V3.1.jinja", deepseek),
        "nemo": ("llama.cpp/templates/mistralai-Mistral-Nemo-Instruct-2407.jinja", (mistral, [])),
    } | {
        name: (f"mistral-common/chat_templates/{name}.jinja", (mistral, []))
        for name in ("v1", "v1_spm", "v2_spm", "v3_spm")
    }
    return {"granite-3.0": granite, "phi-3": phi} | {
        name: make(*source) for name, source in sources.items()
    }
