/* Reads the threads and stacks of a CPython process's main interpreter while it keeps running.
 * Whatever its memory holds, every walk ends, and one that does not add up is rejected. */
#pragma once

#include "cpython/code.h"

#define RS_MAX_PYTHON_DEPTH 2048

struct rs_python_thread_id {
    uint64_t address;
    pid_t tid;
};

/* Zeroed, with `pid`, `runtime`, `snapshot` and the cache's settings filled in: ready. */
struct rs_python {
    pid_t pid;
    uint64_t runtime;
    struct rs_snapshot *snapshot;
    struct rs_code_cache codes;
    uint64_t interpreter, gil, first_thread;
    struct rs_read_plan list_plan;
    RS_VECTOR(struct rs_python_thread_id) threads;
    RS_VECTOR(struct rs_python_frame) walked;
    /* Set by a stack read that saw that `threads` is out of date. */
    bool threads_changed;
};

struct rs_python_frame {
    uint64_t address, code_address, globals, instruction;
    uint64_t code_serial;
    /* Only for frames from `unchanged` on, and only until the next read. */
    const struct rs_code *code;
    uint32_t line;
};

/* Zeroed, with `id` set: never read. */
struct rs_python_thread {
    struct rs_python_thread_id id;
    struct rs_read_plan plan;
    unsigned reads;
    /* Root first. Emptying it makes the next read report every frame as changed. */
    RS_VECTOR(struct rs_python_frame) frames;
    /* How many frames from the root are as in the read before. */
    size_t unchanged;
    /* The stack was deeper than RS_MAX_PYTHON_DEPTH, and its root is missing. */
    bool cut;
    bool holds_gil;
};

/* Fills in `threads`, newest first. Returns 0 or an errno value. */
int rs_python_list_threads(struct rs_python *python);

/* A cheap check that `threads` lacks no new thread. */
void rs_python_look_for_threads(struct rs_python *python);

enum rs_stack_result { RS_STACK_READ, RS_STACK_TORN, RS_STACK_THREAD_GONE };

enum rs_stack_result rs_python_read_stack(struct rs_python *python,
                                          struct rs_python_thread *thread);

void rs_python_free(struct rs_python *python);
