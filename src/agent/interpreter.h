/* Finds the CPython runtime in a process. */
#pragma once

#include "base/error.h"
#include "cpython/stacks.h"

enum rs_interpreter_result {
    RS_INTERPRETER_FOUND,
    /* No Python there, or not yet. */
    RS_INTERPRETER_ABSENT,
    /* There is one, and `error` says why we cannot read it. */
    RS_INTERPRETER_UNREADABLE,
};

/* On success `python_ret` is ready for use, and `version_ret` is its PY_VERSION_HEX. */
enum rs_interpreter_result rs_interpreter_find(pid_t pid, struct rs_snapshot *snapshot,
                                               struct rs_python *python_ret, uint64_t *version_ret,
                                               struct rs_error *error);

/* Says why a process's memory could not be read, and what to do about it. */
void rs_explain_denial(int cause, struct rs_error *error);
