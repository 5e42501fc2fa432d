"""Trained weights: Granite 3.1 1B-A400M, which has 32 experts and picks 8."""

import pydoc_data.topics
from types import SimpleNamespace

import pytest
import torch
import transformers
from libmx import Model, Session, mx
from quality import kl_divergence, mx_logits, reference_logits, round_to_q4_0
from random_models import load_reference

NAME = "ibm-granite/granite-3.1-1b-a400m-instruct"
PROMPT = "A mixture-of-experts language model works by"
TOPICS = ["assignment", "objects", "try", "naming", "import", "comparisons", "calls", "execmodel"]


@pytest.fixture(scope="module")
def reference(download):
    """All that is needed from transformers, so that its 5 GB can be freed."""
    folder = download(NAME)
    model, tokenizer = load_reference(folder), transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(PROMPT).input_ids
    greedy = model.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)
    greedy = greedy[0, len(prompt) :].tolist()
    sequences = [tokenizer(pydoc_data.topics.topics[topic]).input_ids[:192] for topic in TOPICS]
    exact = reference_logits(model, sequences)
    round_to_q4_0(model)
    return SimpleNamespace(
        prompt=prompt,
        greedy=greedy,
        text=tokenizer.decode(greedy),
        sequences=sequences,
        exact=exact,
        q4_0_divergence=kl_divergence(exact, reference_logits(model, sequences)),
    )


def test_the_same_64_greedy_tokens(reference):
    session = Session(Model(NAME, kv="f32"))
    session.append(reference.prompt)
    assert [session.step() for _ in range(64)] == reference.greedy


def test_the_same_text_with_default_options(reference):
    assert mx("run", NAME, PROMPT, "--max-tokens", 64) == reference.text


@pytest.mark.parametrize("weights", ["q8", "q4"])
def test_quality(reference, weights):
    divergence = kl_divergence(reference.exact, mx_logits(NAME, weights, reference.sequences))
    print(f"KL: {weights} {divergence:.4f}, plain Q4_0 {reference.q4_0_divergence:.4f}")
    assert divergence <= (0.005 if weights == "q8" else reference.q4_0_divergence)
