"""Jobs that start their own Ray with ray.init()."""

import json
import signal
import sys

import pytest

from support import ROOT, Recording, python, rayscope, run, wait_until

PRELUDE = """
        import asyncio, concurrent.futures, os, signal, time
        import ray, rayscope
        from rayscope.coordinator import Profiling

        def init():
            ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
"""


def test_the_demo_shows_its_tasks_spans_and_hot_function(work):
    out = work / "out"
    done = rayscope("run", "-o", out, "--", sys.executable, ROOT / "examples/demo.py", cwd=work)
    recording = Recording(out)

    assert "scored 6000 documents" in done.stdout
    assert recording.counts("--task", "MapBatches(count_words)")["count words"] == 24
    assert recording.counts("--task", "Score")["forward"] == recording.counts()["forward"]
    assert next(iter(recording.top("--mode", "cpu", "--span", "count words"))) == "checksum"
    assert {"task", "span", "python"} <= {event.get("cat") for event in recording.events()}
    flame = rayscope("flame", out, "-o", "-").stdout
    for box in ("[task] ", "[span] count words", "checksum (demo.py)"):
        assert f"<title>{box}" in flame
    info = recording.info()
    assert info["lost"] == []
    assert len(info["nodes"]) == 1
    assert {process["role"] for process in info["processes"]} == {"driver", "worker"}
    assert recording.leftovers() == []


def test_every_kind_of_task_is_a_span_with_its_own_children(work):
    body = """
        def child():
            return rayscope.span("child", {"in": ray.get_runtime_context().get_task_id()})

        @ray.remote
        @rayscope.trace
        def traced(x=1):
            return x

        @ray.remote(runtime_env={"env_vars": {"PYTHONPATH": "/nowhere"}})
        def own_path():
            assert "/nowhere" in os.environ["PYTHONPATH"]

        @ray.remote(max_retries=1, retry_exceptions=True)
        def failing():
            raise ValueError

        @ray.remote
        def streaming():
            for i in range(3):
                with child():
                    pass
                yield i

        @ray.remote
        def with_helper_thread():
            span = child()
            def help():
                with span:
                    pass
            concurrent.futures.ThreadPoolExecutor().submit(help).result()

        @ray.remote(max_concurrency=4)
        class Threaded:
            @rayscope.trace("method")
            def work(self, seconds):
                with child():
                    time.sleep(seconds)

        @ray.remote
        class Async:
            @rayscope.trace("coroutine")
            async def work(self):
                with child():
                    await asyncio.sleep(0.2)

        init()
        assert ray.get(traced.remote(x=5)) == 5
        assert [ray.get(item) for item in streaming.remote()] == [0, 1, 2]
        ray.wait([failing.remote()])
        threaded, concurrent_actor = Threaded.remote(), Async.remote()
        ray.get([own_path.remote(), with_helper_thread.remote()])
        ray.get([threaded.work.remote(0.01) for _ in range(20)])
        ray.get([concurrent_actor.work.remote() for _ in range(200)])
    """
    recording = run(work, PRELUDE + body)

    assert {(row["kind"], row["name"]): row["count"] for row in recording.json("spans")} == {
        ("task", "traced"): 1,
        ("span", "traced"): 1,
        ("task", "own_path"): 1,
        ("task", "failing"): 2,
        ("task", "streaming"): 1,
        ("task", "with_helper_thread"): 1,
        ("task", "Threaded.__init__"): 1,
        ("task", "Threaded.work"): 20,
        ("span", "method"): 20,
        ("task", "Async.__init__"): 1,
        ("task", "Async.work"): 200,
        ("span", "coroutine"): 200,
        ("span", "child"): 224,
    }
    events = [event for event in recording.events("task", "span") if event["ph"] != "e"]
    tasks = {(e["pid"], e["span"]): e["args"]["task_id"] for e in events if e["cat"] == "task"}
    for child in (event for event in events if event["name"] == "child"):
        assert tasks[child["pid"], child["task"]] == child["args"]["in"]
    assert sorted(e["args"]["attempt"] for e in events if e["name"] == "failing") == [0, 1]
    assert sum(e["ph"] == "b" for e in events if e["name"] == "Async.work") > 100
    assert recording.info()["lost"] == []


@pytest.mark.parametrize("order", ["profiling.start(); init()", "init(); profiling.start()"])
def test_profiling_names_files_after_the_class_in_a_ray_data_operator(work, order):
    body = f"""
        @rayscope.trace
        def prepare(batch):
            return batch

        class Infer:
            def __call__(self, batch):
                time.sleep(0.1)
                return batch

        profiling = Profiling(outdir="out")
        {order}
        pool = ray.data.ActorPoolStrategy(size=1)
        rows = ray.data.range(4, override_num_blocks=4).map_batches(prepare, batch_size=1)
        rows.map_batches(Infer, batch_size=1, compute=pool).take_all()
        ray.shutdown()
        profiling.stop()
    """
    python(work, PRELUDE + body, PYSPY_ENABLED=1)
    (path,) = (work / "out").glob("pyspy_worker_*_Infer.speedscope.json")
    assert "Infer.__call__" in [f["name"] for f in json.loads(path.read_text())["shared"]["frames"]]
    recording = Recording(work / "out")
    assert recording.counts("--task", "MapBatches(prepare)")["prepare"] == 4
    assert recording.info()["lost"] == []


@pytest.mark.parametrize("ending", ["ray.shutdown()", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_spans_survive_the_end_of_the_whole_cluster(work, ending):
    body = f"""
        @ray.remote
        class Writer:
            def write(self):
                for _ in range(100_000):
                    with rayscope.span("written"):
                        pass
                self.last = rayscope.span("last").__enter__()

        Profiling("out").start()
        init()
        writer = Writer.remote()
        ray.get(writer.write.remote())
        {ending}
    """
    assert python(work, PRELUDE + body, check=False).returncode in (0, -signal.SIGKILL)
    recording = Recording(work / "out")
    wait_until(lambda: not recording.leftovers())
    spans = recording.spans()
    assert (spans["written"]["count"], spans["last"]["unfinished"]) == (100_000, 1)
    assert recording.info()["lost"] == []


def test_a_job_that_replaces_pythonpath_and_ships_its_directory(work):
    body = """
        os.environ["PYTHONPATH"] = "/nowhere"
        ray.init("local", include_dashboard=False, runtime_env={"working_dir": "."})
        @ray.remote
        def look():
            return os.path.exists("job.py"), os.path.exists("out/rayscope.data/manifest")
        assert ray.get(look.remote()) == (True, False)
    """
    assert run(work, PRELUDE + body).counts() == {"look": 1}


def test_nodes_of_rays_own_test_cluster_that_ends_before_the_driver(work):
    body = """
        from ray.cluster_utils import Cluster
        cluster = Cluster()
        for name in "ab":
            options = {"object_store_memory": 10**8, "include_dashboard": False}
            cluster.add_node(num_cpus=1, resources={name: 1}, **options)
        ray.init(cluster.address)
        @ray.remote
        def task():
            pass
        ray.get([task.options(resources={name: 1}).remote() for name in "ab"])
    """
    recording = run(work, PRELUDE + body, RAY_TMPDIR=work)
    info = recording.info()
    assert (recording.counts(), len(info["nodes"]), info["lost"]) == ({"task": 2}, 2, [])
    assert recording.leftovers() == []


def test_the_job_runs_on_a_ray_that_lacks_our_hook(work):
    body = """
        del ray._private.worker.disconnect
        with rayscope.record("out"):
            pass
    """
    python(work, PRELUDE + body + "    os._exit(0)")
    (loss,) = Recording(work / "out").info()["lost"]
    assert (loss["source"], "disconnect" in loss["cause"]) == ("tasks", True)
