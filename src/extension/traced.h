/* What `trace` makes of a plain function, and of a generator that is being run. */
#pragma once

#include "extension/python.h"

bool rs_traced_add_to_module(PyObject *module);
