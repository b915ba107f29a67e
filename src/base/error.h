/* The one way to report a failure: return false and leave a one-line message for the user. */
#pragma once

#include <stdbool.h>

struct rs_error {
    char message[1024];
};

void rs_error_set(struct rs_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Sets the message and evaluates to false, for `return rs_fail(...)`. */
#define rs_fail(...) (rs_error_set(__VA_ARGS__), false)
