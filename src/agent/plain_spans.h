/* The agent's inner loop. Spans that only begin and end, in order, go from ring words straight to
 * rows, at about the speed at which a thread can write them. */
#pragma once

#include "agent/process.h"

/* Takes short events of the ring, which has just been peeked at, up to `until_ticks` and before
 * `before_ns`. Stops at any that needs more thought. Returns their count, which may be 0. */
size_t rs_take_plain_spans(struct rs_agent_process *process, uint32_t ring, uint64_t until_ticks,
                           uint64_t before_ns);
