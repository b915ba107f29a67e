/* rayscope's C API: spans, points and counters.
 *
 * A process is recorded if it runs under `rayscope run`, is a worker of a recorded Ray job, or
 * starts a recording from Python. Otherwise these functions do nothing. Any thread may call them,
 * but no signal handler. They copy their strings, keep errno, and cannot fail: what could not be
 * recorded is listed by `rayscope info`. Strings are UTF-8, and NULL is the empty one. */
#ifndef RAYSCOPE_H
#define RAYSCOPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if __has_attribute(noplt)
#define RAYSCOPE_API __attribute__((visibility("default"), noplt))
#else
#define RAYSCOPE_API __attribute__((visibility("default")))
#endif

/* A span that is open, or 0 for one that is not recorded. Every function takes either. */
typedef uint64_t rayscope_span;

/* Its parent is the span or Ray task that is open on this thread, in any language. */
RAYSCOPE_API rayscope_span rayscope_begin(const char *name);
/* The same for a name that need not end in a NUL. */
RAYSCOPE_API rayscope_span rayscope_begin_sized(const char *name, size_t size);
/* Once for each span, from any thread and in any order. */
RAYSCOPE_API void rayscope_end(rayscope_span span);

/* Each adds an attribute to an open span, or replaces the one with that key. */
RAYSCOPE_API void rayscope_set_string(rayscope_span span, const char *key, const char *value);
RAYSCOPE_API void rayscope_set_int(rayscope_span span, const char *key, int64_t value);
RAYSCOPE_API void rayscope_set_float(rayscope_span span, const char *key, double value);
RAYSCOPE_API void rayscope_set_bool(rayscope_span span, const char *key, bool value);

/* Records that something happened now. */
RAYSCOPE_API void rayscope_point(const char *name);
/* The same for a point with attributes: set them, and then call rayscope_end(). */
RAYSCOPE_API rayscope_span rayscope_begin_point(const char *name);

/* Records the present value of a number. */
RAYSCOPE_API void rayscope_counter(const char *name, double value);

/* Waits until this node has stored all events so far. They are safe from SIGKILL without it.
 * False if nothing is being recorded, or after ten seconds. */
RAYSCOPE_API bool rayscope_flush(void);

#ifdef __cplusplus
}
#endif

/* The compiler knows the size of a literal, which makes it quicker to look up. */
static inline rayscope_span rayscope_begin_inline_(const char *name)
{
    return rayscope_begin_sized(name, name ? __builtin_strlen(name) : 0);
}

#define rayscope_begin(name) rayscope_begin_inline_(name)

#define RAYSCOPE_JOIN_(a, b) a##b
#define RAYSCOPE_UNIQUE_(number) RAYSCOPE_JOIN_(rayscope_scope_, number)

#ifdef __cplusplus

/* A span that lasts as long as the object. It converts to a rayscope_span, to take attributes. */
class rayscope_guard
{
  public:
    explicit rayscope_guard(const char *name) noexcept : span_(rayscope_begin(name))
    {
    }
    ~rayscope_guard()
    {
        rayscope_end(span_);
    }
    rayscope_guard(const rayscope_guard &) = delete;
    rayscope_guard &operator=(const rayscope_guard &) = delete;
    operator rayscope_span() const noexcept
    {
        return span_;
    }

  private:
    rayscope_span span_;
};

#define RAYSCOPE_SCOPE_AS(variable, name) const rayscope_guard variable((name))

#else

static inline void rayscope_end_scope_(const rayscope_span *span)
{
    rayscope_end(*span);
}

/* As RAYSCOPE_SCOPE, and declares `variable` for setting attributes. */
#define RAYSCOPE_SCOPE_AS(variable, name)                                                          \
    const rayscope_span variable __attribute__((cleanup(rayscope_end_scope_), unused)) =           \
        rayscope_begin(name)

#endif

/* A span from here to the end of the enclosing block, however that is left but by longjmp(). */
#define RAYSCOPE_SCOPE(name) RAYSCOPE_SCOPE_AS(RAYSCOPE_UNIQUE_(__COUNTER__), name)

#endif
