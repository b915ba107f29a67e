#include "cpython/code.h"

#include "base/clock.h"

#define MAX_NAME_CHARACTERS 1024
#define MAX_LINE_TABLE ((uint64_t)4 << 20)
#define MAX_TRUST_NS (2 * RS_SECOND)
#define MAX_CACHE_BYTES ((size_t)8 << 20)

static void put_utf8(struct rs_buffer *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *RS_APPEND(*out) = (char)(leads[following] | code >> 6 * following);
    while (following--)
        *RS_APPEND(*out) = (char)(0x80 | (code >> 6 * following & 0x3f));
}

static bool read_string(const struct rs_python_layout *layout, struct rs_snapshot *snapshot,
                        uint64_t address, struct rs_buffer *out)
{
    uint64_t full_length = rs_snapshot_word(snapshot, address + layout->string_length);
    uint64_t state = rs_snapshot_number(snapshot, address + layout->string_state, 1);
    size_t width = state >> 2 & 7;
    bool compact = state >> 5 & 1;
    bool ascii = state >> 6 & 1;
    size_t length = RS_MIN(full_length, MAX_NAME_CHARACTERS);
    if (width != 1 && width != 2 && width != 4)
        return false;
    /* A subclass of str keeps its characters elsewhere, and a pointer to them here. */
    uint64_t data =
        address + (compact && ascii ? layout->string_ascii_data : layout->string_wide_data);
    if (!compact)
        data = rs_snapshot_word(snapshot, data);
    out->count = 0;
    if (ascii) {
        RS_RESERVE(*out, length);
        rs_snapshot_read(snapshot, data, out->items, length);
        out->count = length;
    }
    for (size_t i = 0; !ascii && i < length; i++)
        put_utf8(out, (uint32_t)rs_snapshot_number(snapshot, data + i * width, width) & 0x1fffff);
    if (length < full_length)
        rs_buffer_put_text(out, "\xe2\x80\xa6[cut]");
    return !snapshot->failure;
}

static void destroy_code(struct rs_code *code)
{
    if (!code)
        return;
    rs_buffer_free(&code->name);
    rs_buffer_free(&code->file);
    rs_buffer_free(&code->line_table);
    free(code);
}

static void clear(struct rs_code_cache *cache)
{
    for (size_t i = 0; i < cache->by_address.capacity; i++)
        destroy_code(cache->by_address.entries[i].pointer);
    rs_map_free(&cache->by_address);
    cache->bytes = 0;
}

void rs_code_cache_free(struct rs_code_cache *cache)
{
    clear(cache);
    rs_buffer_free(&cache->name);
    rs_buffer_free(&cache->file);
}

void rs_code_cache_begin_round(struct rs_code_cache *cache, bool distrust)
{
    cache->round++;
    cache->now_ns = rs_now();
    cache->distrust = distrust;
    if (cache->bytes > MAX_CACHE_BYTES)
        clear(cache);
}

static bool is_same(const struct rs_code *a, const struct rs_code *b)
{
    return a->line_table_address == b->line_table_address && a->first_line == b->first_line &&
           a->instruction_bytes == b->instruction_bytes &&
           rs_slice_equal(rs_buffer_slice(&a->name), rs_buffer_slice(&b->name)) &&
           rs_slice_equal(rs_buffer_slice(&a->file), rs_buffer_slice(&b->file));
}

static struct rs_code *load(struct rs_code_cache *cache, struct rs_snapshot *snapshot,
                            const struct rs_code *seen)
{
    struct rs_code *code = rs_alloc(1, sizeof *code);
    *code = *seen;
    code->serial = ++cache->last_serial;
    code->first_seen_ns = cache->now_ns;
    code->name = code->file = (struct rs_buffer){0};
    rs_buffer_put(&code->name, seen->name.items, seen->name.count);
    rs_buffer_put(&code->file, seen->file.items, seen->file.count);

    uint64_t size = rs_snapshot_word(snapshot, code->line_table_address + RS_PYTHON_OBJECT_SIZE);
    size = RS_MIN(size, MAX_LINE_TABLE);
    RS_RESERVE(code->line_table, size);
    code->line_table.count = size;
    rs_snapshot_read(snapshot, code->line_table_address + cache->layout->bytes_data,
                     code->line_table.items, size);
    if (snapshot->failure) {
        destroy_code(code);
        return NULL;
    }
    cache->bytes += sizeof *code + code->name.count + code->file.count + size;
    return code;
}

static struct rs_code *check(struct rs_code_cache *cache, struct rs_snapshot *snapshot,
                             uint64_t address, struct rs_code *code)
{
    const struct rs_python_layout *layout = cache->layout;
    if (rs_snapshot_word(snapshot, address + RS_PYTHON_OBJECT_TYPE) != cache->code_type)
        return NULL;
    uint64_t name = rs_snapshot_word(snapshot, address + layout->code_name);
    uint64_t file = rs_snapshot_word(snapshot, address + layout->code_file);
    if (!read_string(layout, snapshot, name, &cache->name) ||
        !read_string(layout, snapshot, file, &cache->file))
        return NULL;
    struct rs_code seen = {
        .name = cache->name,
        .file = cache->file,
        .line_table_address = rs_snapshot_word(snapshot, address + layout->code_line_table),
        .instruction_bytes = 2 * rs_snapshot_word(snapshot, address + RS_PYTHON_OBJECT_SIZE),
        .first_line = (uint32_t)rs_snapshot_number(snapshot, address + layout->code_first_line, 4),
    };
    if (!code || !is_same(code, &seen)) {
        struct rs_code *fresh = load(cache, snapshot, &seen);
        if (!fresh)
            return NULL;
        destroy_code(code);
        code = fresh;
        rs_map_insert(&cache->by_address, address)->pointer = code;
    }
    return code;
}

/* Freed code gives its address to new code, and a check costs three pages. Most code lives as long
 * as its process, so the longer we have known one, the longer it may go unchecked. */
static bool is_trusted(const struct rs_code_cache *cache, const struct rs_code *code,
                       uint64_t globals)
{
    uint64_t trust_ns = RS_MIN((code->checked_ns - code->first_seen_ns) / 4, MAX_TRUST_NS);
    return code->checked_round == cache->round || (!cache->distrust && code->globals == globals &&
                                                   cache->now_ns - code->checked_ns < trust_ns);
}

const struct rs_code *rs_code_at(struct rs_code_cache *cache, struct rs_snapshot *snapshot,
                                 uint64_t address, uint64_t globals)
{
    struct rs_code *code = rs_map_pointer(&cache->by_address, address);
    if (!code || !is_trusted(cache, code, globals)) {
        snapshot->passing = true;
        code = check(cache, snapshot, address, code);
        snapshot->passing = false;
        if (!code)
            return NULL;
        code->checked_ns = cache->now_ns;
        code->globals = globals;
    }
    /* Also so that it is not replaced while a frame of this walk points to it. */
    code->checked_round = cache->round;
    return code;
}

/* Six bits a byte, lowest first, with the sign in the lowest bit. */
static uint32_t take_line_delta(struct rs_cursor *cursor)
{
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 6) {
        uint8_t byte = rs_cursor_byte(cursor);
        value |= (uint32_t)(byte & 0x3f) << shift;
        if (!(byte & 0x40))
            break;
    }
    return value & 1 ? 0 - (value >> 1) : value >> 1;
}

uint32_t rs_code_line(const struct rs_code *code, int64_t offset)
{
    enum { ONE_LINE_FIRST = 10, ONE_LINE_LAST = 12, NO_COLUMNS = 13, LONG_FORM = 14 };
    struct rs_cursor cursor = rs_cursor_over(rs_buffer_slice(&code->line_table));
    uint32_t line = code->first_line;
    for (int64_t covered = 0; cursor.left && covered <= offset;) {
        /* Only the first byte of an entry has its top bit set, so columns need no parsing. */
        uint8_t first = rs_cursor_byte(&cursor);
        if (!(first & 0x80))
            continue;
        unsigned kind = first >> 3 & 15;
        if (kind == NO_COLUMNS || kind == LONG_FORM)
            line += take_line_delta(&cursor);
        else if (kind >= ONE_LINE_FIRST && kind <= ONE_LINE_LAST)
            line += kind - ONE_LINE_FIRST;
        covered += 2 * (int64_t)((first & 7) + 1);
    }
    return line;
}
