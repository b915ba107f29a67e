#include "recorder/names.h"

#include "base/hash.h"

void rs_name_table_clear(struct rs_name_table *table)
{
    if (table->in_use)
        memset(table, 0, sizeof *table);
}

static struct rs_slice name_at(const struct rs_process_header *header, uint16_t id)
{
    const uint8_t *entry = (const uint8_t *)&header->names[(size_t)id * RS_NAME_ALIGN];
    return (struct rs_slice){(const char *)entry + 2, entry[0] | (size_t)entry[1] << 8};
}

uint16_t rs_name_table_add(struct rs_name_table *table, struct rs_process_header *header,
                           struct rs_slice name)
{
    if (name.size == 0 || name.size > RS_MAX_NAME)
        return 0;
    size_t slot = XXH3_64bits(name.data, name.size) % RS_COUNT_OF(table->ids);
    for (; table->ids[slot]; slot = (slot + 1) % RS_COUNT_OF(table->ids))
        if (rs_slice_equal(name_at(header, table->ids[slot]), name))
            return table->ids[slot];

    uint32_t offset = RS_MAX(header->names_size, RS_NAME_ALIGN);
    uint32_t size = ((uint32_t)name.size + 2 + RS_NAME_ALIGN - 1) / RS_NAME_ALIGN * RS_NAME_ALIGN;
    if (offset + size > RS_NAME_AREA)
        return 0;
    header->names[offset] = (char)name.size;
    header->names[offset + 1] = (char)(name.size >> 8);
    memcpy(&header->names[offset + 2], name.data, name.size);
    header->names_size = offset + size;
    table->in_use = true;
    table->ids[slot] = (uint16_t)(offset / RS_NAME_ALIGN);
    return table->ids[slot];
}
