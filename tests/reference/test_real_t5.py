"""Trained encoder-decoders."""

import json
import os
import pydoc_data.topics

import pytest
import torch
import transformers
from libmx import mx

PROMPTS = [
    "translate English to German: The house is wonderful, and so is its garden.",
    "translate English to French: How old are you?",
    "summarize: " + " ".join(pydoc_data.topics.topics["objects"].split()[:450]),
    "question: What do experts do? context: In a mixture, experts each handle a few tokens.",
    "A <extra_id_0> walks into a bar and orders a <extra_id_1>.",
]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_the_same_greedy_output(download, tmp_path, name):
    folder = download(name, allow_patterns=["*.json", "*.model", "model.safetensors"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
    # AutoTokenizer would replace the file's handling of a space before a sentinel with its own.
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    expected = [
        model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=48)[0, 1:].tolist()
        for prompt in PROMPTS
    ]

    (tmp_path / "in.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in PROMPTS))
    lines = mx("run", name, "--batch", tmp_path / "in.jsonl", "--max-tokens", 48).splitlines()
    assert [json.loads(line)["ids"] for line in lines] == expected
    text = tokenizer.decode(expected[0], skip_special_tokens=True)
    assert mx("run", name, PROMPTS[0]) == text
    assert mx("run", name, PROMPTS[0], "--weights", "q8") == text


@pytest.mark.skipif("MX_TEST_SWITCH" not in os.environ, reason="MX_TEST_SWITCH is not set")
def test_the_model_card_of_switch_base_8(download):
    name = "google/switch-base-8"
    download(name, allow_patterns=["*.json", "*.model", "pytorch_model.bin"])
    prompt = (
        "A <extra_id_0> walks into a bar a orders a <extra_id_1> with <extra_id_2> pinch of "
        "<extra_id_3>."
    )
    answer = "<extra_id_0> man<extra_id_1> beer<extra_id_2> a<extra_id_3> salt<extra_id_4>."
    assert mx("run", name, prompt) == answer
