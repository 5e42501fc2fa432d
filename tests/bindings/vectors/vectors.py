"""See ../test_languages.py."""

import sys

import mxinfer
import numpy as np


def show(label, value):
    print(label, (value.encode() if isinstance(value, str) else value.tobytes()).hex())


def answer(model, prompt):
    ids = model.tokenizer.encode(prompt)
    show("text", model.tokenizer.decode(ids))
    session = model.stream(
        prompt,
        temperature=0.8,
        top_k=200,
        top_p=0.95,
        min_p=0.001,
        repetition_penalty=1.1,
        presence_penalty=0.3,
        frequency_penalty=0.2,
        seed=1234567890123,
        ignore_eos=True,
        max_tokens=40,
        bias={7: 2.5},
        stop_strings=["\0😀"],
    )
    if model.info.encoder_layers:
        show("embedding", session.embed())
        session.end_source(3)
    for token in session:
        show("id", np.int32(token.id))
        show("logprob", np.float32(token.logprob))
        show("piece", token.text)
    show("logits", session.logits)
    show("scores", session.score(ids))
    show("ids", ids)


path, map_path, *prompts = sys.argv[1:]
with mxinfer.Model(path, kv="f32") as model:
    for prompt in prompts:
        answer(model, bytes.fromhex(prompt).decode())
    model.get_expert_map().write(map_path)
