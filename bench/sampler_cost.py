"""The agent's CPU time per Python sample, beside that of `py-spy record --nonblocking`.

Both sample one busy thread at 100 Hz. CPU time is read over a window in the middle of the run, so
neither pays for starting or for writing its output at the end.
"""

import contextlib
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import BIN, alternate, cpu_seconds, info, show_ratio, verdict

ROUNDS = 6
RATE = 100
RUN_S = 6
WINDOW_S = 4

TARGET = f"""
import os, sys, time
def work(n):
    return sum(i * i for i in range(n))
def down(depth):
    if depth > 4:
        return down(depth - 1)
    end = time.monotonic() + {RUN_S}
    while time.monotonic() < end:
        work(200)
print(os.environ.get("RAYSCOPE_SESSION"), flush=True)
down(int(sys.argv[1]))
"""


def cpu_share(pid: int) -> float:
    time.sleep((RUN_S - WINDOW_S) / 2)
    start, used = time.monotonic(), cpu_seconds(pid)
    time.sleep(WINDOW_S)
    return (cpu_seconds(pid) - used) / (time.monotonic() - start)


def agent_of(directory: bytes) -> int:
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if file.read_bytes().endswith(b"agent\0" + directory + b"\0"):
                return int(file.parent.name)
    raise LookupError("the agent is not running")


def ours(directory: Path, depth: int) -> float:
    command = [BIN / "rayscope", "run", "-o", directory / "out", "--rate", str(RATE), "--"]
    command += [sys.executable, "-c", TARGET, str(depth)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout
        share = cpu_share(agent_of(run.stdout.readline().strip()))
    return share / (info(directory / "out")["samples"] / RUN_S) * 1e6


def py_spy(directory: Path, depth: int) -> float:
    command = [BIN / "py-spy", "record", "--nonblocking", "--rate", str(RATE), "--format", "raw"]
    command += ["-o", directory / "raw", "--", sys.executable, "-c", TARGET, str(depth)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        share = cpu_share(run.pid)
        output = run.communicate()[0].decode()
    # Its failed reads count as samples, which is in its favour.
    counts = re.search(r"Samples: (\d+) Errors: (\d+)", output)
    assert counts, output
    return share / (sum(map(int, counts.groups())) / RUN_S) * 1e6


def main(directory: Path) -> None:
    print("depth  rayscope    py-spy  ratio (95 % interval)    target, below py-spy")
    for depth in (10, 100):
        cases = {
            case.__name__: functools.partial(case, directory, depth) for case in (ours, py_spy)
        }
        agent, peer = alternate(dict(cases), ROUNDS).values()
        print(
            f"{depth:5} {statistics.median(agent):6.1f} us {statistics.median(peer):6.1f} us  "
            f"{show_ratio(agent, peer)}   {verdict(agent, peer, 1)}"
        )


if __name__ == "__main__":
    os.environ.pop("PYSPY_ENABLED", None)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
