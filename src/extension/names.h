/* From a str to the recorder's name, cached by the object's address: a literal is found without a
 * look at its characters. */
#pragma once

#include "extension/python.h"

#define RS_CACHED_NAMES 1024

struct rs_cached_name {
    /* Held, so that no other string takes its address. `encoded` holds the bytes if it cannot. */
    PyObject *string, *encoded;
    struct rs_name name;
};

extern struct rs_cached_name rs_cached_names[RS_CACHED_NAMES];

struct rs_name *rs_name_load(struct rs_cached_name *entry, PyObject *string);

/* Valid until the next call. Never fails. */
static inline struct rs_name *rs_name_of(PyObject *string)
{
    uint64_t hash = (uint64_t)(uintptr_t)string * 0x9e3779b97f4a7c15;
    struct rs_cached_name *entry = &rs_cached_names[(hash >> 40) % RS_CACHED_NAMES];
    return entry->string == string ? &entry->name : rs_name_load(entry, string);
}

/* The UTF-8 of a str, with lone surrogates escaped. `*holder_ret` keeps it alive, if not NULL. */
struct rs_slice rs_utf8_of(PyObject *string, PyObject **holder_ret);
