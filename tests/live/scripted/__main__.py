"""Import vLLM once, and fork a server for each line of JSON on stdin. Print each one's pid."""

import gc
import json
import os
import signal
import sys
import traceback

from .families import FAMILIES

pipe, preflights_packages = sys.argv[1:]
sys.path.append(preflights_packages)  # The simulator needs some that vLLM's environment lacks.

from .server import serve  # noqa: E402

gc.freeze()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the servers.
with open(int(pipe), "w", buffering=1) as pids:
    for line in sys.stdin:
        order = json.loads(line)
        if pid := os.fork():
            print(pid, file=pids)
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        log = os.open(order["log"], os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            serve(FAMILIES[order["family"]], order["step"], order["flags"])
        except BaseException:
            traceback.print_exc()
        os._exit(1)
os.killpg(0, signal.SIGKILL)  # The launcher has gone, so its servers go too.
