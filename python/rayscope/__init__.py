"""A profiler for whole Ray clusters.

Outside a recording, everything here but `record` does nothing, at next to no cost.
"""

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
