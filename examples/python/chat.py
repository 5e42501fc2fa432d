"""Holds a conversation: chat.py MODEL MESSAGE..."""

import sys

import mxinfer

path, *questions = sys.argv[1:]
messages: list[mxinfer.Message] = []
with mxinfer.Model(path) as model, model.session(max_tokens=64) as session:
    for question in questions:
        messages.append({"role": "user", "content": question})
        session.set_chat(messages)
        for token in session:
            print(token.text, end="", flush=True)
        print()
        messages.append(session.reply)
