"""Answers each prompt on a thread of its own, in one batch: serve.py MODEL PROMPT..."""

import sys
from concurrent.futures import ThreadPoolExecutor

import mxinfer

path, *prompts = sys.argv[1:]
with mxinfer.Model(path) as model, ThreadPoolExecutor(len(prompts)) as threads:
    for answer in threads.map(lambda prompt: model.generate(prompt, max_tokens=64), prompts):
        print(answer)
