"""A profiler for whole Ray clusters.

Outside a recording, everything here but `record` does nothing, at next to no cost.
"""

import os as _os

from rayscope._record import record
from rayscope._recorder import VERSION as _VERSION
from rayscope._recorder import counter, flush, point, profile, span
from rayscope._trace import trace

__version__ = _VERSION

flush_profile_data = flush

__all__ = [
    "counter",
    "flush",
    "flush_profile_data",
    "point",
    "profile",
    "record",
    "span",
    "trace",
]

if "RAYSCOPE_SESSION" in _os.environ:
    try:
        from rayscope import _boot

        _boot.join()
    except OSError:
        pass  # The agent reports a process that did not join.
