#include "recorder/names.h"

#include "base/hash.h"

/* Twice as many slots as there can be names, so a search always ends. */
#define SLOTS ((size_t)2 * RS_OPERAND_LIMIT)

char rs_name_area[RS_NAME_AREA];
/* Id 0 is no name. */
static _Atomic uint32_t used = RS_NAME_ALIGN;
static _Atomic uint16_t ids[SLOTS];

static struct rs_slice name_at(uint16_t id)
{
    const uint8_t *entry = (const uint8_t *)&rs_name_area[(size_t)id * RS_NAME_ALIGN];
    return (struct rs_slice){(const char *)entry + 2, entry[0] | (size_t)entry[1] << 8};
}

/* The name's id and slot, or 0 and the free slot that it would take. */
static uint16_t search(struct rs_slice name, size_t *slot_ret)
{
    uint16_t id;
    *slot_ret = XXH3_64bits(name.data, name.size) % SLOTS;
    while ((id = ids[*slot_ret]) && !rs_slice_equal(name_at(id), name))
        *slot_ret = (*slot_ret + 1) % SLOTS;
    return id;
}

static size_t entry_size(struct rs_slice name)
{
    return (2 + name.size + RS_NAME_ALIGN - 1) / RS_NAME_ALIGN * RS_NAME_ALIGN;
}

uint16_t rs_names_find(struct rs_slice name)
{
    size_t slot;
    return search(name, &slot);
}

bool rs_names_can_take(struct rs_slice name)
{
    return name.size && name.size <= RS_MAX_NAME && used + entry_size(name) <= RS_NAME_AREA;
}

uint16_t rs_names_add(struct rs_slice name, struct rs_process_header *header)
{
    size_t slot;
    uint16_t id = search(name, &slot);
    if (id || !rs_names_can_take(name))
        return id;
    id = (uint16_t)(used / RS_NAME_ALIGN);
    char *entry = &rs_name_area[used];
    entry[0] = (char)name.size;
    entry[1] = (char)(name.size >> 8);
    memcpy(entry + 2, name.data, name.size);
    used += (uint32_t)entry_size(name);
    if (header)
        rs_names_share(header);
    /* Last: a thread that finds the id may use it at once. */
    ids[slot] = id;
    return id;
}

void rs_names_share(struct rs_process_header *header)
{
    uint32_t size = used;
    uint32_t shared = header->names_size;
    if (shared < size)
        memcpy(&header->names[shared], &rs_name_area[shared], size - shared);
    header->names_size = size;
}
