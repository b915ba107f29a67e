"""Notices this process connecting to Ray, and hands it to `driver` or `worker`."""

from __future__ import annotations

from typing import Any

from rayscope import _session
from rayscope._ray import driver, guarded, private, timeline, worker


def install() -> None:
    timeline.follow_calls()
    private.on_connection(
        lambda: guarded("tasks", _connected, False), lambda: guarded("events", driver.release)
    )
    private.on_job_config(lambda config: guarded("tasks", _configure_job, config))
    if private.is_connected():
        _connected(True)


def _configure_job(config: Any) -> None:
    if session := _session.current():
        driver.configure_job(session, config)


def _connected(already: bool) -> None:
    session = _session.current()
    if session is None:
        return
    if not private.is_driver():
        worker.adopt(session)
    # A task that starts a recording is to it what a driver would be.
    if private.is_driver() or session.is_owner:
        driver.connected(session, already)
