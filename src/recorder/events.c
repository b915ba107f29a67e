/* The events. A plain begin or end is one word, with no lock, system call or allocation. */
#include "recorder/state.h"

#include <errno.h>

static inline struct rs_thread *ready_thread(uint32_t generation)
{
    struct rs_thread *thread = rs_this_thread;
    return thread && thread->generation == generation && !thread->unannounced ? thread : NULL;
}

static bool write_now(struct rs_thread *thread, struct rs_event *event)
{
    event->ticks = rs_ticks(thread->use_counter);
    return rs_ring_write(&thread->writer, event);
}

static bool announce(struct rs_thread *thread, struct rs_slice name)
{
    struct rs_event event = {.type = RS_EVENT_THREAD, .number = (uint64_t)gettid(), .text = name};
    if (write_now(thread, &event))
        thread->unannounced = false;
    return !thread->unannounced;
}

/* Returns the thread whose ring took the event, or NULL. */
static struct rs_thread *write_event(struct rs_event *event, struct rs_name *name,
                                     enum rs_drop_kind kind)
{
    if (!rs_recorder_generation())
        return NULL;
    int saved_errno = errno;
    struct rs_thread *thread = rs_thread_acquire();
    if (thread && thread->unannounced && !announce(thread, (struct rs_slice){0}))
        thread = NULL;
    if (thread && name) {
        event->name_id = rs_name_intern(name);
        event->name = name->text;
    }
    if (!thread || !write_now(thread, event)) {
        rs_note_drop(kind);
        thread = NULL;
    }
    errno = saved_errno;
    return thread;
}

static uint64_t if_current(uint64_t span)
{
    return span >> RS_SPAN_GENERATION_SHIFT == rs_recorder_generation() ? span : 0;
}

__attribute__((noinline)) uint64_t rayscope_internal_begin_with(struct rs_name *name, uint8_t flags,
                                                                uint64_t parent, uint64_t task)
{
    struct rs_event event = {
        .type = RS_EVENT_BEGIN,
        .flags = flags,
        .span = if_current(parent),
        .number = if_current(task),
    };
    struct rs_thread *thread = write_event(&event, name, RS_DROP_SPAN);
    return thread ? thread->writer.next_span++ : 0;
}

uint64_t rayscope_internal_begin(struct rs_name *name)
{
    uint32_t interned = atomic_load_explicit(&name->interned, memory_order_acquire);
    uint16_t id = (uint16_t)interned;
    uint32_t generation = rs_recorder_generation();
    struct rs_thread *thread = ready_thread(generation);
    if (thread && interned >> 16 == generation && id &&
        rs_ring_write_short(&thread->writer, RS_FORM_BEGIN, id, rs_ticks(thread->use_counter)))
        return thread->writer.next_span++;
    return rayscope_internal_begin_with(name, 0, 0, 0);
}

__attribute__((noinline)) static void end_long(uint64_t span)
{
    struct rs_event event = {.type = RS_EVENT_END, .span = if_current(span)};
    if (event.span)
        write_event(&event, NULL, RS_DROP_END);
}

void rayscope_internal_end(uint64_t span)
{
    struct rs_thread *thread = ready_thread(rs_recorder_generation());
    /* A span of another ring or generation is always too far away for the short form. */
    uint64_t distance = thread ? thread->writer.next_span - span : RS_OPERAND_LIMIT;
    if (distance >= RS_OPERAND_LIMIT ||
        !rs_ring_write_short(&thread->writer, RS_FORM_END, distance, rs_ticks(thread->use_counter)))
        end_long(span);
}

void rayscope_internal_attribute(uint64_t span, struct rs_name *key, const struct rs_value *value)
{
    struct rs_event event = {
        .type = RS_EVENT_ATTRIBUTE,
        .flags = (uint8_t)value->type,
        .span = span,
        .number = value->bits,
        .text = value->text,
    };
    if (if_current(span) == span)
        write_event(&event, key, RS_DROP_ATTRIBUTE);
}

void rayscope_internal_counter(struct rs_name *name, double value)
{
    struct rs_event event = {.type = RS_EVENT_COUNTER, .number = rs_double_to_bits(value)};
    write_event(&event, name, RS_DROP_COUNTER);
}

void rayscope_internal_name_thread(struct rs_slice name)
{
    int saved_errno = errno;
    struct rs_thread *thread = rs_recorder_generation() ? rs_thread_acquire() : NULL;
    if (thread)
        announce(thread, name);
    errno = saved_errno;
}
