/* xxHash, inlined so that the recorder links nothing but libc. */
#pragma once

/* The analyser finds paths through xxHash's own code that cannot be taken. */
#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>
