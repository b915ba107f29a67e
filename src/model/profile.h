/* Samples summed by stack, by function and by thread. */
#pragma once

#include "model/scan.h"

struct rs_tally {
    uint64_t samples, time;
};

struct rs_profile_entry {
    uint32_t scope, stack;
    struct rs_tally tally;
};

/* Zeroed: empty. */
struct rs_profile {
    RS_VECTOR(struct rs_profile_entry) entries;
    /* By the thread's index. */
    RS_VECTOR(struct rs_tally) threads;
    struct rs_tally total;
    struct rs_map positions;
};

void rs_profile_add(struct rs_profile *profile, const struct rs_sample *sample);
bool rs_profile_collect(struct rs_profile *profile, struct rs_recording *recording,
                        const struct rs_filter *filter, struct rs_error *error);
void rs_profile_free(struct rs_profile *profile);

#define RS_AUTO_PROFILE __attribute__((cleanup(rs_profile_free)))

struct rs_function_total {
    uint32_t function;
    /* `total` counts a sample once, however often the function recurs in it. */
    struct rs_tally self, total;
    size_t last_entry;
};

/* The caller frees the result. */
struct rs_function_total *rs_profile_functions(const struct rs_profile *profile,
                                               struct rs_recording *recording, size_t *count_ret);
