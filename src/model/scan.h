/* Streams a recording's events, one block in memory at a time. A thread's samples come in time
 * order. Spans come in the order in which they ended. */
#pragma once

#include "model/filter.h"
#include "model/task_graph.h"

/* Tables without a function are not decoded. */
struct rs_visitor {
    void *context;
    void (*span)(void *context, const struct rs_span *span);
    void (*sample)(void *context, const struct rs_sample *sample);
    void (*counter)(void *context, const struct rs_counter *counter);
    /* No filter applies to these. */
    void (*link)(void *context, const struct rs_link *link);
    /* If set, each task's wait comes as a span too, named `task:waiting`, which has no id. */
    const struct rs_task_graph *waits;
};

/* Adds the damage that it meets to the recording's losses. */
bool rs_recording_scan(struct rs_recording *recording, const struct rs_filter *filter,
                       const struct rs_visitor *visitor, struct rs_error *error);
