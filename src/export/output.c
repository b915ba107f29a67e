#include "export/output.h"

#include "format/attributes.h"

#include <errno.h>
#include <inttypes.h>

FILE *rs_output_open(const char *path, struct rs_error *error)
{
    FILE *out = strcmp(path, "-") == 0 ? stdout : fopen(path, "we");
    if (!out)
        rs_error_set(error, "cannot write to '%s': %s", path, strerror(errno));
    return out;
}

bool rs_output_close(FILE *out, const char *path, struct rs_error *error)
{
    bool written = fflush(out) == 0 && !ferror(out);
    int cause = errno;
    if (out != stdout && fclose(out) != 0) {
        written = false;
        cause = errno;
    }
    return written || rs_fail(error, "cannot write to '%s': %s", path, strerror(cause));
}

static bool is_among(struct rs_slice key, const char *const *keys)
{
    for (; keys && *keys; keys++)
        if (rs_slice_is(key, *keys))
            return true;
    return false;
}

size_t rs_write_json_attributes(FILE *out, struct rs_slice attributes, const char *const *skipped)
{
    size_t count = 0;
    struct rs_cursor cursor = rs_cursor_over(attributes);
    for (struct rs_attribute attribute; rs_attributes_next(&cursor, &attribute);) {
        if (is_among(attribute.key, skipped))
            continue;
        if (count++)
            fputc(',', out);
        rs_write_json(out, attribute.key);
        fputc(':', out);
        struct rs_value value = attribute.value;
        if (value.type == RS_VALUE_TEXT)
            rs_write_json(out, value.text);
        else if (value.type == RS_VALUE_INTEGER)
            fprintf(out, "%" PRId64, (int64_t)value.bits);
        else if (value.type == RS_VALUE_FLOAT)
            rs_write_json_double(out, rs_double_from_bits(value.bits));
        else
            fputs(value.bits ? "true" : "false", out);
    }
    return count;
}
