/* A map whose keys are spans, of any process. A zeroed map is empty. */
#pragma once

#include "base/map.h"
#include "base/memory.h"

struct rs_span_key {
    /* The process's index, and the span's id in it, which is not 0. */
    uint64_t process, span;
};

struct rs_span_map {
    RS_VECTOR(struct rs_map) processes;
};

static inline struct rs_map *rs_span_map_of(struct rs_span_map *map, uint64_t process)
{
    while (map->processes.count <= process)
        *RS_APPEND(map->processes) = (struct rs_map){0};
    return &map->processes.items[process];
}

static inline struct rs_map_entry *rs_span_map_insert(struct rs_span_map *map,
                                                      struct rs_span_key key)
{
    return rs_map_insert(rs_span_map_of(map, key.process), key.span);
}

static inline struct rs_map_entry *rs_span_map_find(const struct rs_span_map *map,
                                                    struct rs_span_key key)
{
    return key.process < map->processes.count
               ? rs_map_find(&map->processes.items[key.process], key.span)
               : NULL;
}

static inline void rs_span_map_free(struct rs_span_map *map)
{
    for (size_t i = 0; i < map->processes.count; i++)
        rs_map_free(&map->processes.items[i]);
    free(map->processes.items);
    *map = (struct rs_span_map){0};
}
