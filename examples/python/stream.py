"""Streams a completion: stream.py MODEL PROMPT"""

import sys

import mxinfer

path, prompt = sys.argv[1:]
with mxinfer.Model(path) as model:
    for token in model.stream(prompt, max_tokens=64):
        print(token.text, end="", flush=True)
