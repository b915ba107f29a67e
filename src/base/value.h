/* A typed value, as attributes have in the rings and in a recording. */
#pragma once

#include "base/bytes.h"

/* These numbers are part of the stored format. */
enum rs_value_type {
    RS_VALUE_TEXT = 0,
    RS_VALUE_INTEGER = 1,
    RS_VALUE_FLOAT = 2,
    RS_VALUE_BOOLEAN = 3,
};

struct rs_value {
    enum rs_value_type type;
    /* Two's complement, the bits of a double, or 0 and 1. */
    uint64_t bits;
    struct rs_slice text;
};

static inline struct rs_value rs_text_value(struct rs_slice text)
{
    return (struct rs_value){.type = RS_VALUE_TEXT, .text = text};
}

static inline struct rs_value rs_integer_value(int64_t number)
{
    return (struct rs_value){.type = RS_VALUE_INTEGER, .bits = (uint64_t)number};
}
