/* The span object, and the functions that record events. */
#pragma once

#include "extension/python.h"

bool rs_span_add_to_module(PyObject *module);
