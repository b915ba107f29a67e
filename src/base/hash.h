/* xxHash, inlined so that the recorder links nothing but libc. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>
