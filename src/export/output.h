/* What all outputs share: their file, and attributes as JSON. */
#pragma once

#include "base/error.h"
#include "base/escape.h"

/* `-` is standard output. NULL on failure. */
FILE *rs_output_open(const char *path, struct rs_error *error);
/* False if any write to it failed. */
bool rs_output_close(FILE *out, const char *path, struct rs_error *error);

/* Writes `"key":value` for each, with commas between, and none for the keys in `skipped`, which
 * ends in NULL. Returns how many it wrote. */
size_t rs_write_json_attributes(FILE *out, struct rs_slice attributes, const char *const *skipped);
