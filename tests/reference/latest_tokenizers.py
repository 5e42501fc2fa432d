"""Encodes with the latest `tokenizers`: latest_tokenizers.py FILE, with a JSON list as input."""

import json
import sys

import tokenizers

tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1]).compile()
ids = [list(tokenizer.encode(text, add_special_tokens=False).ids) for text in json.load(sys.stdin)]
json.dump(ids, sys.stdout)
