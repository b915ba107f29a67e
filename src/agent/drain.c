#include "agent/drain.h"

#include "format/attributes.h"

/* In ticks. An event this far ahead of the clock has a wrong time, and is not waited for. */
#define IMPOSSIBLY_AHEAD ((uint64_t)1 << 33)

struct merge {
    struct rs_agent_process *process;
    const struct rs_tick_scale *scale;
    size_t next_sample;
    /* The rings that may still have an event for this round. */
    RS_VECTOR(uint32_t) ready;
};

static struct rs_slice name_of(const struct rs_agent_process *process, const struct rs_event *event)
{
    return event->name_id ? rs_ring_name(process->header, event->name_id) : event->name;
}

static inline uint32_t string_for_name(struct rs_agent_process *process,
                                       const struct rs_event *event)
{
    uint16_t id = event->name_id;
    if (id < process->names.count && process->names.items[id])
        return process->names.items[id];
    uint32_t string = rs_segment_string(process->context->writer, name_of(process, event));
    while (process->names.count <= id)
        *RS_APPEND(process->names) = 0;
    if (id)
        process->names.items[id] = string;
    return string;
}

static void apply_attribute(struct rs_agent_process *process, const struct rs_event *event)
{
    struct rs_open_span *span = rs_spans_find(&process->spans, event->span);
    if ((event->span && !span) || event->flags > RS_VALUE_BOOLEAN)
        return;
    struct rs_value value = {(enum rs_value_type)event->flags, event->number, event->text};
    struct rs_buffer *list = span ? &span->attributes : &process->attributes;
    process->surplus_attributes += !rs_attributes_set(list, name_of(process, event), value);
    *(span ? &span->stated : &process->stated) = false;
}

static void apply_counter(struct rs_agent_process *process, uint32_t ring,
                          const struct rs_event *event, uint64_t time)
{
    uint32_t name = string_for_name(process, event);
    uint64_t *row = rs_segment_add_row(process->context->writer, RS_TABLE_COUNTERS);
    row[RS_COUNTER_PROCESS] = process->id;
    row[RS_COUNTER_THREAD] = (uint64_t)process->spans.lanes.items[ring].tid;
    row[RS_COUNTER_TIME] = time;
    row[RS_COUNTER_NAME] = name;
    row[RS_COUNTER_VALUE] = event->number;
}

static inline void apply(struct rs_agent_process *process, uint32_t ring,
                         const struct rs_event *event, uint64_t time)
{
    uint64_t id = rs_ring_consume(process->rings.items[ring]);
    switch (event->type) {
    case RS_EVENT_BEGIN:
        rs_spans_begin(&process->spans, ring, event, id, string_for_name(process, event), time);
        break;
    case RS_EVENT_END:
        process->stray_ends += !rs_spans_end(&process->spans, event->span, time);
        break;
    case RS_EVENT_ATTRIBUTE:
        apply_attribute(process, event);
        break;
    case RS_EVENT_COUNTER:
        apply_counter(process, ring, event, time);
        break;
    case RS_EVENT_THREAD:
        rs_spans_assign_lane(&process->spans, ring, (pid_t)event->number);
        rs_process_name_thread(process, (pid_t)event->number, event->text);
        break;
    }
}

static void write_samples_until(struct merge *merge, uint64_t time)
{
    struct rs_agent_process *process = merge->process;
    for (; merge->next_sample < process->samples.count; merge->next_sample++) {
        const struct rs_pending_sample *sample = &process->samples.items[merge->next_sample];
        if (sample->time > time)
            return;
        uint64_t task;
        uint64_t active_ns = sample->state & RS_SAMPLE_ON_CPU ? sample->time : sample->thread_seen;
        uint32_t scope = rs_spans_scope(&process->spans, sample->tid, active_ns, &task);
        rs_process_name_thread(process, sample->tid, (struct rs_slice){0});
        uint64_t *row = rs_segment_add_row(process->context->writer, RS_TABLE_SAMPLES);
        row[RS_SAMPLE_PROCESS] = process->id;
        row[RS_SAMPLE_THREAD] = (uint64_t)sample->tid;
        row[RS_SAMPLE_TIME] = sample->time;
        row[RS_SAMPLE_WEIGHT] = sample->weight;
        row[RS_SAMPLE_STATE] = sample->state;
        row[RS_SAMPLE_STACK] = sample->stack;
        row[RS_SAMPLE_SCOPE] = scope;
        row[RS_SAMPLE_TASK] = task;
        process->last_seen_ns = RS_MAX(process->last_seen_ns, sample->time);
    }
}

static inline const struct rs_event *next_due(const struct merge *merge, uint32_t ring)
{
    const struct rs_event *event = rs_ring_peek(merge->process->rings.items[ring]);
    if (!event || event->ticks <= merge->scale->latest.ticks || merge->process->ended)
        return event;
    return event->ticks - merge->scale->latest.ticks > IMPOSSIBLY_AHEAD ? event : NULL;
}

/* Finds the ring with the earliest event, and the time up to which it stays the earliest. */
static bool pick_ring(struct merge *merge, uint32_t *ring_ret, uint64_t *until_ret)
{
    uint64_t earliest = UINT64_MAX;
    *until_ret = UINT64_MAX;
    for (size_t i = merge->ready.count; i--;) {
        uint32_t ring = merge->ready.items[i];
        const struct rs_event *event = next_due(merge, ring);
        if (!event) {
            merge->ready.items[i] = merge->ready.items[--merge->ready.count];
        } else if (event->ticks <= earliest) {
            *until_ret = earliest;
            earliest = event->ticks;
            *ring_ret = ring;
        } else {
            *until_ret = RS_MIN(*until_ret, event->ticks);
        }
    }
    return merge->ready.count > 0;
}

bool rs_process_drain(struct rs_agent_process *process, size_t limit)
{
    const struct rs_tick_scale *scale = &process->context->scale;
    struct merge merge = {.process = process, .scale = scale};
    for (uint32_t ring = 0; ring < process->rings.count; ring++)
        if (process->rings.items[ring])
            *RS_APPEND(merge.ready) = ring;

    size_t taken = 0;
    uint32_t ring = 0;
    for (uint64_t until; taken < limit && pick_ring(&merge, &ring, &until);) {
        for (const struct rs_event *event;
             taken < limit && (event = next_due(&merge, ring)) && event->ticks <= until; taken++) {
            uint64_t time = rs_ticks_to_ns(scale, RS_MIN(event->ticks, scale->latest.ticks));
            process->clock_ns = time = RS_MAX(time, process->clock_ns);
            if (merge.next_sample < process->samples.count &&
                process->samples.items[merge.next_sample].time <= time)
                write_samples_until(&merge, time);
            apply(process, ring, event, time);
        }
    }
    free(merge.ready.items);
    if (taken < limit)
        write_samples_until(&merge, UINT64_MAX);
    if (merge.next_sample) {
        process->samples.count -= merge.next_sample;
        memmove(process->samples.items, process->samples.items + merge.next_sample,
                process->samples.count * sizeof *process->samples.items);
    }
    if (taken || process->spans.open_tasks || process->flags & RS_PROCESS_ACTOR)
        process->context->control->active_ns = scale->latest.ns;
    return taken < limit;
}
