/* The recorder: the one per process that lives in librayscope. Any thread may call it.
 * It keeps errno, starts no thread, installs no signal handler and never aborts.
 * These symbols are for the package's own modules, and may change with any release. */
#pragma once

#include "ring/control.h"
#include "ring/layout.h"

#define RS_EXPORT __attribute__((visibility("default")))

/* The caller keeps the text alive, and zeroes `interned` whenever it changes. */
struct rs_name {
    struct rs_slice text;
    _Atomic uint32_t interned;
};

/* Non-zero while events may be recorded. It changes with each recording, and at a fork. */
RS_EXPORT extern _Atomic uint32_t rayscope_internal_generation;

static inline uint32_t rs_recorder_generation(void)
{
    return atomic_load_explicit(&rayscope_internal_generation, memory_order_relaxed);
}

/* Joins the recording whose agent serves `directory`, leaving any other. `flags` are
 * rs_process_flag. Returns 0 or an errno value. */
RS_EXPORT int rayscope_internal_attach(const char *directory, uint32_t flags);
RS_EXPORT void rayscope_internal_detach(void);
RS_EXPORT void rayscope_internal_set_flags(uint32_t flags);
/* The page of the recording that is going on, else NULL. The address stays readable for good. */
RS_EXPORT struct rs_control *rayscope_internal_control(void);

/* Both return the span's id, or 0 if it is not recorded. `flags` are rs_begin_flag. A parent or
 * task of 0 means the one that is open on this thread. */
RS_EXPORT uint64_t rayscope_internal_begin(struct rs_name *name);
RS_EXPORT uint64_t rayscope_internal_begin_with(struct rs_name *name, uint8_t flags,
                                                uint64_t parent, uint64_t task);
/* From any thread, in any order. */
RS_EXPORT void rayscope_internal_end(uint64_t span);
/* Sets an attribute of an open span, or of the process if `span` is 0. */
RS_EXPORT void rayscope_internal_attribute(uint64_t span, struct rs_name *key,
                                           const struct rs_value *value);
RS_EXPORT void rayscope_internal_counter(struct rs_name *name, double value);
RS_EXPORT void rayscope_internal_name_thread(struct rs_slice name);
