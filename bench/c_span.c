/* Times one case of c_span_cost.py: `c_span CASE COUNT` prints nanoseconds a span. */
#include "rayscope.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_DEFINE
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#include "lttng_span.h"
#endif

#define RING_WORDS 4096

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline uint64_t stamp(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return now();
#endif
}

static bool floor_loop(long count)
{
    static volatile uint64_t ring[RING_WORDS];
    for (size_t at = 0; count--;) {
        ring[at++ % RING_WORDS] = stamp();
        ring[at++ % RING_WORDS] = stamp();
    }
    return ring[1] != 0;
}

/* These two end with a flush, so an agent that falls behind counts against them. */
static bool flat_loop(long count)
{
    while (count--)
        rayscope_end(rayscope_begin("decode"));
    return rayscope_flush();
}

static bool nested_loop(long count)
{
    for (; count > 0; count -= 4) {
        RAYSCOPE_SCOPE("process one record");
        rayscope_end(rayscope_begin("read"));
        RAYSCOPE_SCOPE("transform");
        rayscope_end(rayscope_begin("decode"));
    }
    return rayscope_flush();
}

static bool idle_loop(long count)
{
    while (count--)
        rayscope_end(rayscope_begin("decode"));
    return !rayscope_flush();
}

#ifdef WITH_LTTNG
static bool lttng_loop(long count)
{
    while (count--) {
        lttng_ust_tracepoint(bench, begin, 1);
        lttng_ust_tracepoint(bench, end);
    }
    return lttng_ust_tracepoint_enabled(bench, begin);
}
#endif

static const struct {
    const char *name;
    bool (*run)(long count);
} cases[] = {
    {"floor", floor_loop}, {"flat", flat_loop}, {"nested", nested_loop}, {"idle", idle_loop},
#ifdef WITH_LTTNG
    {"lttng", lttng_loop},
#endif
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 3 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) != 0)
            continue;
        long count = strtol(argv[2], NULL, 10);
        uint64_t start = now();
        bool as_meant = cases[i].run(count);
        printf("%f\n", (double)(now() - start) / (double)count);
        return !as_meant;
    }
    return 2;
}
