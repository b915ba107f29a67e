/* The callable that `trace` makes of a plain function: a span around each call, with no Python
 * frame of its own. */
#pragma once

#include "extension/python.h"

bool rs_traced_add_to_module(PyObject *module);
