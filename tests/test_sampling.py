"""Python stacks, sampled from real interpreters."""

import subprocess
import sys

import pytest

from support import RAYSCOPE, Recording, run, script

both_versions = pytest.mark.parametrize("version", ["3.11", "3.12"])


@both_versions
def test_a_70_30_split_is_found_within_3_points_over_10_000_samples(work, find_python, version):
    # One cycle takes one sampling period, so a sampler with a fixed phase would see one part only.
    source = """
        import time

        def spin_until(end):
            while time.monotonic() < end:
                pass

        def most(start):
            spin_until(start + 0.0007)

        def rest(start):
            spin_until(start + 0.001)

        first = time.monotonic()
        for cycle in range(13_000):
            most(first + cycle * 0.001)
            rest(first + cycle * 0.001)
    """
    top = run(work, source, "--rate", 1000, interpreter=find_python(version)).top()
    most, rest = top["most"]["total_samples"], top["rest"]["total_samples"]
    assert most + rest >= 10_000
    assert abs(100 * most / (most + rest) - 70) < 3


@both_versions
def test_stacks_have_the_right_names_and_lines(work, find_python, version):
    source = """\
        import time

        class Größe:
            def 待つ(self):
                x = 1

                time.sleep(1.2)

        def generate():
            yield Größe().待つ()

        def through_c():
            return sorted([1], key=lambda _: next(generate()))
        %s
        through_c()
    """ % ("\n" * 300)
    recording = run(work, source, interpreter=find_python(version))
    stacks = recording.stacks()
    assert max(stacks, key=stacks.get) == (
        "<module> (job.py:315)",
        "through_c (job.py:13)",
        "through_c.<locals>.<lambda> (job.py:13)",
        "generate (job.py:10)",
        "Größe.待つ (job.py:7)",
    )
    assert recording.info()["processes"][0]["python"].startswith(version)


@both_versions
def test_modes_tell_running_from_waiting_threads(work, find_python, version):
    source = """
        import hashlib, threading, time

        def sleeps():
            time.sleep(2)

        def ends_early():
            time.sleep(1)

        def spins():
            while time.monotonic() < end:
                pass

        def hashes_without_the_gil():
            while time.monotonic() < end:
                hashlib.pbkdf2_hmac("sha256", b"", b"", 300_000)

        time.sleep(0.6)
        end = time.monotonic() + 2
        for function in (sleeps, ends_early, spins, hashes_without_the_gil):
            threading.Thread(target=function).start()
    """
    recording = run(work, source, interpreter=find_python(version))

    def seconds(mode):
        top = recording.top("--mode", mode)
        names = ("sleeps", "ends_early", "spins", "hashes_without_the_gil")
        return [round(top[name]["total_ns"] / 1e9) if name in top else 0 for name in names]

    assert seconds("wall") == [2, 1, 2, 2]
    assert seconds("cpu") == [0, 0, 2, 2]
    assert seconds("gil") == [0, 0, 2, 0]


@both_versions
def test_a_target_that_calls_and_yields_at_full_speed_gives_rooted_stacks(
    work, find_python, version
):
    source = """
        import time

        def leaf():
            pass

        def numbers():
            while True:
                yield leaf()

        def main():
            end = time.monotonic() + 3
            for _ in numbers():
                if time.monotonic() > end:
                    break

        main()
    """
    recording = run(work, source, "--rate", 1000, interpreter=find_python(version))
    ours = {
        tuple(frame.split()[0] for frame in stack): 0
        for stack in recording.stacks()
        if any("job.py" in frame for frame in stack)
    }
    assert ("<module>", "main", "numbers", "leaf") in ours
    assert all(stack[0] == "<module>" for stack in ours)
    (process,) = recording.info()["processes"]
    assert process["rejected_samples"] < 0.05 * process["samples"]


def test_code_that_takes_the_address_of_freed_code_gets_its_own_name(work):
    source = """
        import time
        for number in range(10):
            scope = {"time": time}
            exec(f"def made_{number}(): time.sleep(0.15)", scope)
            scope[f"made_{number}"]()
            scope.clear()
    """
    top = run(work, source).top()
    assert [n for n in range(10) if not 0.05e9 < top[f"made_{n}"]["total_ns"] < 0.3e9] == []


def test_a_stack_that_is_too_deep_keeps_its_leaf_and_is_marked(work):
    source = """
        import sys, time
        sys.setrecursionlimit(10**6)
        def down(n):
            return down(n - 1) if n else bottom()
        def bottom():
            time.sleep(0.5)
        down(50_000)
    """
    stacks = run(work, source).stacks()
    stack = max(stacks, key=stacks.get)
    assert (stack[0], stack[-1], len(stack)) == ("[deeper frames cut]", "bottom (job.py:7)", 2049)


def test_samples_know_their_span(work):
    source = """
        import time, rayscope
        def inside(): time.sleep(0.3)
        def outside(): time.sleep(0.3)
        with rayscope.span("outer"), rayscope.span("inner"):
            inside()
        outside()
    """
    recording = run(work, source)
    for name in ("outer", "inner"):
        assert {"inside", "outside"} & recording.top("--span", name).keys() == {"inside"}


def test_children_that_never_load_the_recorder_are_sampled(work):
    source = """
        import os, subprocess, sys, time
        def forked(): time.sleep(1.5)
        if os.fork() == 0:
            forked()
            os._exit(0)
        code = "import time\\ndef isolated(): time.sleep(1.5)\\nisolated()"
        subprocess.run(["sh", "-c", '"$@"; true', "sh", sys.executable, "-S", "-c", code])
        os.wait()
    """
    recording = run(work, source)
    assert {"forked", "isolated"} <= recording.top().keys()
    assert [loss["source"] for loss in recording.info()["lost"]] == ["tasks and spans"]


def test_a_flag_overrides_a_variable_which_overrides_the_default(work):
    def rate(*options, **variables):
        recording = run(work, "import time; time.sleep(0.5)", *options, **variables)
        return recording.info()["processes"][0]["sample_rate_hz"]

    assert 50 < rate() <= 100
    assert 10 < rate(PYSPY_RATE=20) <= 20
    assert rate(PYSPY_ENABLED=" No ") == 0
    assert 20 < rate("--rate", 40, PYSPY_RATE=20, PYSPY_ENABLED=0) <= 40


def test_denied_memory_reads_are_reported_and_spans_still_arrive(work):
    deny = script(
        work,
        """
        import ctypes, os, platform, struct, sys
        readv = {"x86_64": 310, "aarch64": 270}[platform.machine()]
        # Load the call's number; answer EPERM to that one, and allow the rest.
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, readv), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
        assert libc.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
        assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
        os.execv(sys.argv[1], sys.argv[1:])
        """,
        "deny.py",
    )
    job = script(work, "import time, rayscope\nwith rayscope.span('s'): time.sleep(0.3)")
    command = [RAYSCOPE, "run", "-o", work / "out", "--", sys.executable, job]
    subprocess.run([sys.executable, deny, *command], check=True)
    recording = Recording(work / "out")
    (loss,) = recording.info()["lost"]
    assert (loss["source"], "SYS_PTRACE" in loss["cause"]) == ("python samples", True)
    assert recording.counts() == {"s": 1}
