/* The `pyspy_*` files that Profiling.stop() leaves beside a recording. */
#pragma once

#include "model/recording.h"

/* One for the driver, and one for each node and user class or function. `format` is a value of
 * PYSPY_FORMAT. */
bool rs_write_pyspy_files(struct rs_recording *recording, const char *directory, const char *format,
                          struct rs_error *error);

/* Appends the user's name in a Ray task or class name, fit for a file name: `Infer` for
 * `MapWorker(MapBatches(Infer))`, and `a_b` for the fused `Map(a)->Map(b)`. */
void rs_put_user_name(struct rs_buffer *out, struct rs_slice ray_name);
