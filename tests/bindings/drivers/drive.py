"""See ../driver.py."""

import asyncio
import json
import statistics
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import mxinfer

model = mxinfer.Model(sys.argv[1], weights="q4" if sys.argv[2] == "q4" else "stored")


def open_session(first_id, steps):
    return model.stream([first_id], ignore_eos=True, max_tokens=steps)


def run_threads(sessions):
    threads = [threading.Thread(target=list, args=[session]) for session in sessions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


async def run_streams(sessions):
    async def finish_answer(session):
        async for _ in session:
            pass

    await asyncio.gather(*map(finish_answer, sessions))


def median_step(session, steps, rewinds):
    times = []
    for index in range(steps):
        session.rewind(1) if rewinds and index > 0 else session.evaluate()
        start = perf_counter()
        session.step()
        times.append(perf_counter() - start)
    return statistics.median(times)


def perform(work, sessions, count):
    start = perf_counter()
    match work:
        case "cold" | "warm":
            # Off the main thread, an evaluation runs where a step's pass would: on the caller's.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(median_step, sessions[0], count, work == "warm").result()
        case "chat":
            sessions[0].set_chat(json.loads(Path("request.json").read_text()))
            list(sessions[0])
            assert sessions[0].reply
        case "json":
            schema = Path("schema.json").read_text()
            sessions[0].set_sampling(ignore_eos=True, max_tokens=count, json_schema=schema)
            list(sessions[0])
        case "snapshot":
            sessions[0].append(range(count))
            sessions[0].evaluate()
            start = perf_counter()
            sessions[0].save("session")
            sessions[0].restore("session")
        case "threads":
            run_threads(sessions)
        case "streams":
            runner.run(run_streams(sessions))
        case _:
            for _ in range(count):
                session = open_session(5, 1)
                session.step()
                if work == "closed":
                    session.close()
    return perf_counter() - start


with asyncio.Runner() as runner:
    for line in sys.stdin:
        work, workers, count = line.split()
        sessions = [open_session(5 + i, int(count)) for i in range(int(workers))]
        print(perform(work, sessions, int(count)), flush=True)
        sessions.clear()
