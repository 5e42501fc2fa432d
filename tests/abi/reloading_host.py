"""Opens and closes libmx many times, and prints its memory: reloading_host.py LIBRARY MODEL"""

import _ctypes
import ctypes
import os
import sys
from pathlib import Path


def resident_kilobytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


def use_once(frees):
    library = ctypes.CDLL(sys.argv[1])
    model, session, queue, expert_map = (ctypes.c_void_p() for _ in range(4))
    ids, text = (ctypes.c_int32 * 50)(), b'{"placements": []}'
    length, count, zero, one = map(ctypes.c_int64, (len(text), len(ids), 0, 1))
    assert not library.mx_expert_map_parse(text, length, ctypes.byref(expert_map))
    assert not library.mx_model_load(os.fsencode(sys.argv[2]), None, ctypes.byref(model))
    assert not library.mx_session_create(model, None, ctypes.byref(session))
    assert not library.mx_session_append_ids(session, ids, count)
    assert not library.mx_queue_create(model, zero, ctypes.byref(queue))
    assert not library.mx_queue_submit(queue, ctypes.byref(session), one)
    if frees:
        library.mx_queue_free(queue)
        library.mx_session_free(session)
        library.mx_model_free(model)
        library.mx_expert_map_free(expert_map)
    _ctypes.dlclose(library._handle)


for rounds in (100, 200):
    for _ in range(rounds):
        use_once(frees=True)
    print(resident_kilobytes())
# Closing the library, and then exiting, while a step runs.
use_once(frees=False)
