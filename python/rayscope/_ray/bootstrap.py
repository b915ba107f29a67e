"""The functions that we send to other nodes.

They are closures, so Ray sends their code along. A node that lacks the package can therefore run
them, where a setup hook that fails to load would fail every task of the job.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

# Tasks whose names start so are ours, and are not recorded.
TASK_PREFIX = "rayscope:"


def remote_function(module: str, function: str) -> Callable[..., Any]:
    """A function of `rayscope._ray`, from the node's own package, or else from our path to it."""
    init = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "__init__.py")

    def call(*arguments: Any) -> Any:
        import importlib.util
        import os
        import sys

        own = importlib.util.find_spec("rayscope") if "rayscope" not in sys.modules else None
        if "rayscope" not in sys.modules and not (own and own.origin) and os.path.exists(init):
            spec = importlib.util.spec_from_file_location("rayscope", init)
            if spec and spec.loader:
                sys.modules["rayscope"] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules["rayscope"])
        return getattr(importlib.import_module(f"rayscope._ray.{module}"), function)(*arguments)

    return call


def setup_hook(invitation: tuple[Any, ...], users_hook: str | None) -> Callable[[], None]:
    join = remote_function("worker", "accept")

    def rayscope_setup_hook() -> None:
        try:
            join(*invitation)
        except Exception as error:
            import sys

            print(f"rayscope: this worker is not recorded: {error!r}", file=sys.stderr)
        if users_hook:
            from ray._private.runtime_env.setup_hook import load_and_execute_setup_hook

            if failure := load_and_execute_setup_hook(users_hook):
                raise RuntimeError(failure)

    return rayscope_setup_hook
