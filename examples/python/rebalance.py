"""Profiles a prompt's routing, then plans and sets an expert map: rebalance.py MODEL PROMPT"""

import sys

import mxinfer

path, prompt = sys.argv[1:]
with mxinfer.Model(path, devices="cpu:0,cpu:1") as model, model.session(max_tokens=64) as session:
    session.append(prompt)
    session.evaluate()

    plan = model.profile().plan()
    model.set_expert_map(plan.expert_map)
    times = f"{plan.time_before:g} -> {plan.time_after:g}"
    print(f"busiest device: {times} times an even share", file=sys.stderr)

    for token in session:
        print(token.text, end="", flush=True)
