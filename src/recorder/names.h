/* The process's interned names. An id holds for the life of the process, forks included. The agent
 * reads a copy of the names in the process's header. */
#pragma once

#include "ring/layout.h"

extern char rs_name_area[RS_NAME_AREA] __attribute__((visibility("hidden")));

/* These three take no lock. The id is 0 if the name has none yet. */
uint16_t rs_names_find(struct rs_slice name);
/* False if the name has to travel with each event: it is too long, or the area is full. */
bool rs_names_can_take(struct rs_slice name);

static inline bool rs_names_match(uint16_t id, const char *text)
{
    return strcmp(&rs_name_area[(size_t)id * RS_NAME_ALIGN + 2], text) == 0;
}

/* The caller locks these two. `header` is NULL if the process is not registered. */
uint16_t rs_names_add(struct rs_slice name, struct rs_process_header *header);
void rs_names_share(struct rs_process_header *header);
