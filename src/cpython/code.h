/* Code objects of another process: their names and lines, cached by address. */
#pragma once

#include "base/bytes.h"
#include "base/map.h"
#include "cpython/snapshot.h"
#include "cpython/versions.h"

struct rs_code {
    /* Never reused, unlike the address. */
    uint64_t serial;
    struct rs_buffer name, file, line_table;
    uint64_t line_table_address;
    uint64_t instruction_bytes;
    uint32_t first_line;
    /* When it was first and last found at its address, and the globals of that last frame. */
    uint64_t first_seen_ns, checked_ns, checked_round, globals;
};

/* Zeroed, with `layout` and `code_type` set: empty. */
struct rs_code_cache {
    const struct rs_python_layout *layout;
    uint64_t code_type;
    struct rs_map by_address;
    uint64_t last_serial, round;
    uint64_t now_ns;
    bool distrust;
    size_t bytes;
    struct rs_buffer name, file;
};

/* Call with each new snapshot. It ends the life of the codes returned before. With `distrust`,
 * every code is checked against the process. */
void rs_code_cache_begin_round(struct rs_code_cache *cache, bool distrust);
/* The code of a frame with these globals. NULL if there is none at that address. */
const struct rs_code *rs_code_at(struct rs_code_cache *cache, struct rs_snapshot *snapshot,
                                 uint64_t address, uint64_t globals);
void rs_code_cache_free(struct rs_code_cache *cache);

/* The line of the instruction at a byte offset, in the location table of CPython 3.11 and later. */
uint32_t rs_code_line(const struct rs_code *code, int64_t offset);
