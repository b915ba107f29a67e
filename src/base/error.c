#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void rs_error_set(struct rs_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}
