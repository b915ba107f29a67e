/* Finds where a running process has the symbols that one of its ELF files exports. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct rs_wanted_symbol {
    const char *name;
    uint64_t address;
};

/* Fills in each address that is still 0 and that the file defines. `load_address` is where the
 * start of the file is mapped. */
void rs_find_exported(const char *path, uint64_t load_address, struct rs_wanted_symbol *symbols,
                      size_t count);
