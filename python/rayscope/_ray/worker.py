"""In a Ray worker: joining the recording, and a span for each task."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from rayscope import _recorder, _session
from rayscope._ray import guarded, late, private
from rayscope._ray.bootstrap import TASK_PREFIX

# The spans of an async actor's running tasks, where its coroutines look for their parent.
_async_tasks: dict[Any, int] = {}
_adopted: _session.Session | None = None


def accept(settings: _session.Settings, live_key: str) -> _session.Session | None:
    """Join on a driver's invitation, unless it has been withdrawn. Returns the session if new."""
    if private.kv_get(live_key) is None:
        return None
    session = _session.current()
    if session and session.id == settings[0]:
        return None
    session = _session.start_and_join(settings, _recorder.WORKER)
    guarded("tasks", adopt, session)
    return session


def accept_in_actor(actor: object, settings: _session.Settings, live_key: str) -> None:
    """The same for an actor that ran before the recording. It passes the invitation on."""
    if session := accept(settings, live_key):
        _describe_actor(session, private.current_task()[2], type(actor).__name__)
        guarded("tasks", late.invite, session, (settings, live_key), False)


def adopt(session: _session.Session) -> None:
    global _adopted
    if _adopted is session:
        return
    _adopted = session
    identity = private.identity()
    _recorder.describe({"role": "worker", **identity})
    # Tells a collector on this host that it need not visit this node.
    _touch(session.host_mark(identity["node_id"]))
    if private.runs_tasks():
        private.on_task(_around_task)
    if session.rate and not session.flags & _recorder.SAMPLED:
        guarded("python samples", _sample_if_chosen, session, identity["node_id"])


def _touch(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "w"):
        pass


def _sample_if_chosen(session: _session.Session, node_id: str) -> None:
    # The first worker of a node asks the GCS, and leaves the answer for the others.
    answers = [os.path.join(session.directory, f"{node_id}.{word}") for word in ("skip", "sample")]
    if session.samples_every_node():
        chosen = True
    elif any(map(os.path.exists, answers)):
        chosen = os.path.exists(answers[True])
    else:
        chosen = _claim_place(session, node_id)
        _touch(answers[chosen])
    if chosen:
        session.set_flags(session.flags | _recorder.SAMPLED)


def _claim_place(session: _session.Session, node_id: str) -> bool:
    """The places go to the first nodes on which the job starts a worker."""
    node = next(node for node in private.nodes() if node.id == node_id)
    kind, places = ("gpu", session.gpu_nodes) if node.gpus else ("cpu", session.cpu_nodes)
    if places == _session.ALL_NODES:
        return True
    if node.is_head and not node.cpus and not node.gpus:
        return False
    keys = (f"{session.id}/{kind}/{place}" for place in range(places))
    return any(private.kv_claim(key, node_id) == node_id for key in keys)


def _describe_actor(session: _session.Session, actor_id: Any, class_name: str) -> None:
    # Ray Data's actors hand the user's code to a thread pool.
    delegates = _recorder.DELEGATES if class_name.startswith("MapWorker(") else 0
    session.set_flags(session.flags | _recorder.ACTOR | delegates)
    _recorder.describe({"actor_id": actor_id.hex(), "actor_class": class_name})
    guarded(
        "async tasks", lambda: _recorder.follow_tasks(private.async_task_variable(), _async_tasks)
    )


def _around_task(inner: Any, title: str, idle_title: str) -> Any:
    name = title.removeprefix("ray::")
    session = _session.current()
    if session is None or name.startswith(TASK_PREFIX):
        return inner
    try:
        task_id, attempt, actor_id, is_async = private.current_task()
        if actor_id is not None and not session.flags & _recorder.ACTOR:
            _describe_actor(session, actor_id, idle_title.removeprefix("ray::"))
        span = _recorder.task(name, {"task_id": task_id.hex(), "attempt": attempt}, is_async)
        return _Task(inner, span, task_id if is_async else None)
    except Exception as error:
        session.lose("tasks", f"Ray did not say which task it runs: {error!r}")
        return inner


class _Task:
    __slots__ = ("_async_id", "_inner", "_span")

    def __init__(self, inner: Any, span: _recorder.Span, async_id: Any) -> None:
        self._inner = inner
        self._span = span
        self._async_id = async_id

    def __enter__(self) -> Any:
        self._span.__enter__()
        try:
            if self._async_id is not None:
                _async_tasks[self._async_id] = self._span._id
            return self._inner.__enter__()
        except BaseException:  # ray.cancel() interrupts at any line.
            self._span.__exit__(None, None, None)
            raise

    def __exit__(self, *exception: Any) -> Any:
        if self._async_id is not None:
            _async_tasks.pop(self._async_id, None)
        self._span.__exit__(*exception)
        return self._inner.__exit__(*exception)
