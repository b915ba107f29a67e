/* Finds the Python processes that descend from recorded ones and never register: forked children,
 * and interpreters that cannot load the recorder. They are sampled all the same. */
#pragma once

#include "agent/process_table.h"

/* Zeroed: nothing seen yet. */
struct rs_descendants {
    struct rs_map by_pid;
    uint64_t scan, newest_pid;
};

void rs_descendants_scan(struct rs_descendants *descendants, struct rs_process_table *table);
void rs_descendants_free(struct rs_descendants *descendants);
