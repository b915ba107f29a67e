/* The process's interned names. An id holds for the life of the process, forks included. The agent
 * reads a copy of the names in the process's header. */
#pragma once

#include "ring/layout.h"

#include <endian.h>

extern char rs_name_area[RS_NAME_AREA] __attribute__((visibility("hidden")));

/* These three take no lock. The id is 0 if the name has none yet. */
uint16_t rs_names_find(struct rs_slice name);
/* False if the name has to travel with each event: it is too long, or the area is full. */
bool rs_names_can_take(struct rs_slice name);

static inline bool rs_same_word(const char *a, const char *b, size_t size)
{
    uint64_t words[2] = {0};
    memcpy(&words[0], a, size);
    memcpy(&words[1], b, size);
    return words[0] == words[1];
}

/* False for id 0. A call of memcmp() would cost more than the rest of a span. */
static inline bool rs_names_match(uint16_t id, const char *text, size_t size)
{
    const char *known = &rs_name_area[(size_t)id * RS_NAME_ALIGN + 2];
    uint16_t known_size;
    memcpy(&known_size, known - 2, sizeof known_size);
    if (RS_UNLIKELY(size != le16toh(known_size)))
        return false;
    if (RS_UNLIKELY(size < 4))
        return size && known[0] == text[0] && known[size / 2] == text[size / 2] &&
               known[size - 1] == text[size - 1];
    if (size < 8)
        return rs_same_word(known, text, 4) && rs_same_word(known + size - 4, text + size - 4, 4);
    for (size_t at = 0; at + 8 < size; at += 8)
        if (!rs_same_word(known + at, text + at, 8))
            return false;
    return rs_same_word(known + size - 8, text + size - 8, 8);
}

/* The caller locks these two. `header` is NULL if the process is not registered. */
uint16_t rs_names_add(struct rs_slice name, struct rs_process_header *header);
void rs_names_share(struct rs_process_header *header);
