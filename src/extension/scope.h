/* Begins and ends a span under the right parent. On a plain thread that is whatever is open there,
 * which the agent works out. Coroutines take turns on a thread, so theirs is in a context variable.
 */
#pragma once

#include "extension/names.h"

struct rs_scope {
    uint64_t span;
    /* To restore the context variable, if it was set. */
    PyObject *token;
};

/* The thread, context and recording in which a span last found that it had nothing more to do. */
extern struct rs_plain_context {
    uint64_t thread_id, context_version;
    uint32_t generation;
} rs_plain_context;

struct rs_scope rs_scope_begin_with(PyObject *name, uint8_t flags);
void rs_scope_restore(PyObject *token);

static inline struct rs_scope rs_scope_begin(PyObject *name)
{
    const PyThreadState *thread = PyThreadState_Get();
    if (RS_UNLIKELY(thread->id != rs_plain_context.thread_id ||
                    thread->context_ver != rs_plain_context.context_version ||
                    rs_recorder_generation() != rs_plain_context.generation))
        return rs_scope_begin_with(name, 0);
    return (struct rs_scope){rayscope_internal_begin(rs_name_of(name)), NULL};
}

/* Keeps any exception that is set. */
static inline void rs_scope_end(struct rs_scope scope)
{
    if (scope.span)
        rayscope_internal_end(scope.span);
    if (RS_UNLIKELY(scope.token))
        rs_scope_restore(scope.token);
}

/* Lets a coroutine find its task: `spans` maps the variable's values to span ids. */
void rs_scope_follow_tasks(PyObject *variable, PyObject *spans);

bool rs_scope_initialise(void);
