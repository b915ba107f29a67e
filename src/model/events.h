/* The events that every view reads. Names, stacks and scopes are ids in their recording. */
#pragma once

#include "model/recording.h"

struct rs_span {
    const struct rs_thread_record *thread;
    /* Unique within the process. 0 is none. A task's `task` is itself. */
    uint64_t id, parent, task;
    uint32_t name, task_name;
    /* rs_span_flag */
    uint32_t flags;
    uint64_t start, duration, self_time;
    /* Valid only during the visit. */
    struct rs_slice attributes;
};

struct rs_sample {
    const struct rs_thread_record *thread;
    /* `weight` is the time that the sample stands for. */
    uint64_t time, weight;
    /* rs_sample_state */
    uint32_t state;
    /* `scope` is a stack of the task and spans that the thread was in. */
    uint32_t stack, scope;
    uint64_t task;
};

struct rs_counter {
    const struct rs_thread_record *thread;
    uint64_t time;
    uint32_t name;
    double value;
};
