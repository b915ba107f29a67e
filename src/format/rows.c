#include "format/rows.h"

enum encoding { PLAIN, DELTA, CONSTANT, BYTES };

uint64_t rs_rows_keep(struct rs_rows *rows, struct rs_slice bytes)
{
    if (bytes.size == 0)
        return 0;
    uint64_t cell = (uint64_t)rows->bytes.count << 32 | bytes.size;
    rs_buffer_put(&rows->bytes, bytes.data, bytes.size);
    return cell;
}

/* A bit for each column that does not hold one value throughout. */
static unsigned varying_columns(const struct rs_rows *rows)
{
    const struct rs_row *row = rows->rows.items;
    uint64_t differences[RS_MAX_COLUMNS] = {0};
    for (size_t i = 1; i < rows->rows.count; i++)
        for (size_t column = 0; column < RS_MAX_COLUMNS; column++)
            differences[column] |= row[i].cells[column] ^ row[0].cells[column];
    unsigned varying = 0;
    for (size_t column = 0; column < RS_MAX_COLUMNS; column++)
        varying |= (unsigned)(differences[column] != 0) << column;
    return varying;
}

static inline char *encode_numbers(const struct rs_rows *rows, size_t column, bool as_differences,
                                   char *out)
{
    const struct rs_row *end = rows->rows.items + rows->rows.count;
    uint64_t previous = 0;
#pragma GCC unroll 4
    for (const struct rs_row *row = rows->rows.items; row < end; row++) {
        uint64_t cell = row->cells[column];
        out = rs_varint_encode(out, as_differences ? rs_zigzag(cell - previous) : cell);
        previous = cell;
    }
    return out;
}

static char *encode_cells(const struct rs_rows *rows, size_t column, enum encoding encoding,
                          char *out)
{
    if (encoding == CONSTANT)
        return rs_varint_encode(out, rows->rows.items[0].cells[column]);
    if (encoding == PLAIN)
        return encode_numbers(rows, column, false, out);
    if (encoding == DELTA)
        return encode_numbers(rows, column, true, out);
    for (size_t i = 0; i < rows->rows.count; i++) {
        struct rs_slice bytes = rs_rows_bytes(rows, rows->rows.items[i].cells[column]);
        out = mempcpy(rs_varint_encode(out, bytes.size), bytes.data, bytes.size);
    }
    return out;
}

void rs_rows_encode(const struct rs_rows *rows, struct rs_buffer *out)
{
    const char *letters = rs_schemas[rows->kind].columns;
    unsigned varying = varying_columns(rows);
    for (size_t column = 0; letters[column]; column++) {
        enum encoding encoding = letters[column] == 'd' ? DELTA : PLAIN;
        bool constant = !(varying >> column & 1);
        if (letters[column] == 'b' && (!constant || rows->rows.items[0].cells[column]))
            encoding = BYTES;
        else if (constant)
            encoding = CONSTANT;

        rs_buffer_put_fixed(out, encoding, 1);
        size_t start = out->count + 4;
        RS_RESERVE(*out, start + rows->rows.count * RS_VARINT_MAX + rows->bytes.count);
        size_t end =
            (size_t)(encode_cells(rows, column, encoding, out->items + start) - out->items);
        rs_buffer_put_fixed(out, end - start, 4);
        out->count = end;
    }
}

static bool decode_cells(struct rs_rows *rows, size_t column, uint8_t encoding,
                         struct rs_cursor cursor)
{
    uint64_t cell = encoding == CONSTANT ? rs_cursor_varint(&cursor) : 0;
    bool holds_bytes = rs_schemas[rows->kind].columns[column] == 'b';
    bool all_empty = encoding == CONSTANT && cell == 0;
    if (encoding > BYTES || (holds_bytes != (encoding == BYTES) && !all_empty))
        return false;
    for (size_t i = 0; i < rows->rows.count && !all_empty; i++) {
        if (encoding == PLAIN) {
            cell = rs_cursor_varint(&cursor);
        } else if (encoding == DELTA) {
            cell += rs_unzigzag(rs_cursor_varint(&cursor));
        } else if (encoding == BYTES) {
            struct rs_slice bytes = rs_cursor_sized(&cursor);
            cell = bytes.size ? (uint64_t)(bytes.data - rows->bytes.items) << 32 | bytes.size : 0;
        }
        rows->rows.items[i].cells[column] = cell;
    }
    return !cursor.failed;
}

bool rs_rows_decode(struct rs_rows *rows, size_t count)
{
    RS_RESERVE(rows->rows, count);
    rows->rows.count = count;
    memset(rows->rows.items, 0, count * sizeof *rows->rows.items);
    /* Columns that we do not know are ignored, and those that the block lacks stay zero. */
    struct rs_cursor cursor = rs_cursor_over(rs_buffer_slice(&rows->bytes));
    for (size_t column = 0; rs_schemas[rows->kind].columns[column] && cursor.left; column++) {
        uint8_t encoding = rs_cursor_byte(&cursor);
        struct rs_slice cells = rs_cursor_bytes(&cursor, rs_cursor_fixed(&cursor, 4));
        if (cursor.failed || !decode_cells(rows, column, encoding, rs_cursor_over(cells)))
            return false;
    }
    return true;
}

void rs_rows_clear(struct rs_rows *rows)
{
    rows->rows.count = 0;
    rows->bytes.count = 0;
}

void rs_rows_free(struct rs_rows *rows)
{
    free(rows->rows.items);
    rs_buffer_free(&rows->bytes);
    *rows = (struct rs_rows){.kind = rows->kind};
}
