/* Turns a process's events and samples into rows, in time order across its threads. That order
 * lets a span end on another thread than it began on, and tells each sample its span. */
#pragma once

#include "agent/process.h"

/* Takes what was written before the context's clock was last updated. Whatever led to one of those
 * events is then in a ring already. False if it stopped early, after `limit` ring words. */
bool rs_process_drain(struct rs_agent_process *process, size_t limit);
