/* Interns names into the process's header, where the agent reads them. The caller locks. */
#pragma once

#include "ring/layout.h"

/* Twice as many slots as there can be names, so a search always ends. */
#define RS_NAME_SLOTS (2 * RS_OPERAND_LIMIT)

struct rs_name_table {
    uint16_t ids[RS_NAME_SLOTS];
    bool in_use;
};

void rs_name_table_clear(struct rs_name_table *table);

/* The name's id, or 0 if it has to travel with each event: it is too long, or the area is full. */
uint16_t rs_name_table_add(struct rs_name_table *table, struct rs_process_header *header,
                           struct rs_slice name);
