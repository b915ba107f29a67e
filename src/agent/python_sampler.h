/* Samples the Python threads of one process. A thread that has not run keeps its last stack. */
#pragma once

#include "cpython/stacks.h"
#include "format/segment_writer.h"

/* Waits in a queue until the process's events have caught up and its span is known. */
struct rs_pending_sample {
    uint64_t time, weight;
    /* When we first saw the thread. */
    uint64_t thread_seen;
    pid_t tid;
    uint32_t stack;
    uint8_t state;
};

struct rs_sample_queue {
    struct rs_pending_sample *items;
    size_t count, capacity;
};

struct rs_python_sampler;

/* Takes over `python`. */
struct rs_python_sampler *rs_python_sampler_create(struct rs_python python);
void rs_python_sampler_destroy(struct rs_python_sampler *sampler);

/* Queues a sample of each thread that has a Python stack, and adds to `*rejected` those whose stack
 * kept changing under us. Returns 0, or the errno value with which the process became unreadable.
 */
int rs_python_sampler_run(struct rs_python_sampler *sampler, struct rs_segment_writer *writer,
                          uint64_t weight, struct rs_sample_queue *queue, uint64_t *rejected);

/* Call when a new segment starts, as the stack ids that it holds are then void. */
void rs_python_sampler_forget_stacks(struct rs_python_sampler *sampler);
