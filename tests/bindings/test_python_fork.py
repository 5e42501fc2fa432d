"""What a forked child can do with the Python package."""

import sys

import pytest
from libmx import BUILD
from programs import run

# A process that hangs is ended by its alarm, which fails the script.
PREAMBLE = """
import asyncio, gc, multiprocessing, os, signal, sys, threading, time
import mxinfer

signal.alarm(40)
model = mxinfer.Model(sys.argv[1], threads=2)

def is_refused(call):
    try:
        call()
    except mxinfer.InvalidArgumentError as error:
        return "fork" in str(error)

def in_child(check):
    def target():
        signal.alarm(20)
        check()
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode
"""

SCRIPTS = {
    "inherited handles are refused, and new ones work": """
session = model.stream("Hi")
expected = asyncio.run(session.step_async()).id

def check():
    global model, session
    for call in [model.session, model.profile, session.step, session.evaluate, session.fork]:
        assert is_refused(call), call
    assert is_refused(lambda: asyncio.run(session.step_async()))
    session.close()
    model.close()
    model = session = None
    gc.collect()
    assert asyncio.run(mxinfer.Model(sys.argv[1]).stream("Hi").step_async()).id == expected

in_child(check)
assert model.stream("Hi").step().id == expected
""",
    "locks that other threads held do not stand in the way": """
session, idle = model.stream([5] * 100_000), model.stream("Hi")
threading.Thread(target=asyncio.run, args=[session.step_async()], daemon=True).start()
while not model._queue._steps:
    time.sleep(0.01)

def check():
    assert is_refused(session.step)
    assert is_refused(lambda: asyncio.run(idle.step_async()))

with model._queue._lock:  # as its thread does while it hands steps back
    in_child(check)
""",
    "a child can leave an event loop that has a step outstanding": """
async def main():
    task = asyncio.create_task(model.stream([5] * 100_000).step_async())
    await asyncio.sleep(0)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        sys.exit()  # asyncio.run then cancels the task, and waits for it
    print("done" if os.waitpid(child, 0)[1] == 0 else "hung", flush=True)
    os._exit(0)  # in closing its loop, the child has emptied the epoll set that the two share

asyncio.run(main())
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_after_fork(tiny_chat_model, name):
    script = PREAMBLE + SCRIPTS[name] + "print('done')"
    environment = {"PYTHONPATH": str(BUILD / "python")}
    assert run(sys.executable, "-c", script, tiny_chat_model, env=environment) == "done\n"
