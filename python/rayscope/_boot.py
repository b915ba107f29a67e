"""What a Python process does at start-up when it has inherited a recording."""

from __future__ import annotations

import errno
import os
import sys

from rayscope import _ray, _recorder, _session

_RAY_SERVICES = ("/ray/dashboard/", "/ray/_private/", "/ray/autoscaler/", "ray.util.client.")


def join(directory: str) -> None:
    script = " ".join(sys.orig_argv[1:4])
    is_worker = "/ray/_private/workers/default_worker.py" in script
    if "/ray/_private/workers/setup_worker.py" in script:
        _survive_runtime_env(directory)
    elif not is_worker and any(service in script for service in _RAY_SERVICES):
        del os.environ[_session.VARIABLE]
    else:
        try:
            session = _session.join(directory, _recorder.WORKER if is_worker else _recorder.SAMPLED)
        except OSError as error:
            if error.errno == errno.EPROTO:
                raise  # Another version of the package.
            return
        # Otherwise a worker has to wait for Ray to say which node it is on.
        if is_worker and session.cpu_nodes == session.gpu_nodes == _session.ALL_NODES:
            session.set_flags(_recorder.WORKER | _recorder.SAMPLED)
        _ray.follow()


def _survive_runtime_env(directory: str) -> None:
    """This process applies a runtime env, which may replace PYTHONPATH, and execs the worker."""
    execvp = os.execvp

    def export_and_execvp(file: str, args: list[str]) -> None:
        _session.Session(("", "", 0, 0, 0), directory).export()
        execvp(file, args)

    os.execvp = export_and_execvp  # type: ignore[assignment]
