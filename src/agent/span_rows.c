#include "agent/span_rows.h"

static inline void write_row(const struct rs_spans *spans, const struct rs_open_span *span,
                             uint64_t time, uint32_t flags)
{
    uint64_t *row = rs_segment_add_row(spans->writer, RS_TABLE_SPANS);
    row[RS_SPAN_PROCESS] = spans->process;
    row[RS_SPAN_THREAD] = (uint64_t)span->tid;
    row[RS_SPAN_ID] = span->id;
    row[RS_SPAN_PARENT] = span->parent;
    row[RS_SPAN_TASK] = span->task;
    row[RS_SPAN_TASK_NAME] = span->task_name;
    row[RS_SPAN_NAME] = span->name;
    row[RS_SPAN_FLAGS] = span->flags | flags;
    row[RS_SPAN_START] = span->start;
    row[RS_SPAN_DURATION] = span->flags & RS_SPAN_IS_POINT ? 0 : time - span->start;
    row[RS_SPAN_CHILD_TIME] =
        span->child_time + (span->open_children ? time - span->children_since : 0);
    if (span->attributes.count)
        row[RS_SPAN_ATTRIBUTES] =
            rs_segment_bytes(spans->writer, RS_TABLE_SPANS, rs_buffer_slice(&span->attributes));
}

static enum rs_drop_kind drop_kind_of(uint32_t flags)
{
    return flags & RS_SPAN_IS_TASK    ? RS_DROP_TASK
           : flags & RS_SPAN_OF_RAY   ? RS_DROP_RAY_SPAN
           : flags & RS_SPAN_IS_POINT ? RS_DROP_POINT
                                      : RS_DROP_SPAN;
}

void rs_span_write_last(struct rs_spans *spans, struct rs_open_span *span, uint64_t time,
                        uint32_t flags)
{
    /* One that has a provisional row is in the recording already. */
    if (RS_UNLIKELY(spans->discarded) && !(span->flags & RS_SPAN_REPLACES))
        spans->discarded[drop_kind_of(span->flags)]++;
    else
        write_row(spans, span, time, flags);
    if (span->attributes.items) {
        spans->attribute_bytes -= span->attributes.count;
        rs_buffer_free(&span->attributes);
    }
}

static void for_each_open(struct rs_spans *spans, uint64_t time,
                          void (*visit)(struct rs_spans *, struct rs_open_span *, uint64_t))
{
    for (size_t i = 0; i < spans->lanes.count; i++)
        for (size_t j = 0; j < spans->lanes.items[i].open.count; j++)
            visit(spans, &spans->lanes.items[i].open.items[j], time);
    for (size_t i = 0; spans->detached.count && i < spans->detached.capacity; i++)
        if (spans->detached.entries[i].key)
            visit(spans, spans->detached.entries[i].pointer, time);
}

/* Whether a generator's spans nest is known only when they end. */
static uint32_t flags_while_open(const struct rs_open_span *span)
{
    return RS_SPAN_UNFINISHED | (span->generator ? RS_SPAN_OVERLAPS : 0);
}

static void state_open(struct rs_spans *spans, struct rs_open_span *span, uint64_t time)
{
    if (span->stated || span->is_step)
        return;
    write_row(spans, span, time, RS_SPAN_PROVISIONAL | flags_while_open(span));
    span->stated = true;
    span->flags |= RS_SPAN_REPLACES;
}

void rs_spans_state_open(struct rs_spans *spans, uint64_t time)
{
    if (!spans->discarded)
        for_each_open(spans, time, state_open);
}

static void write_unfinished(struct rs_spans *spans, struct rs_open_span *span, uint64_t time)
{
    if (!span->is_step)
        rs_span_write_last(spans, span, time, flags_while_open(span));
}

void rs_spans_write_unfinished(struct rs_spans *spans, uint64_t time)
{
    for_each_open(spans, time, write_unfinished);
}

static void carry(struct rs_spans *spans, struct rs_open_span *span, uint64_t time)
{
    (void)time;
    span->name = rs_segment_carry_string(spans->writer, span->name);
    span->task_name = rs_segment_carry_string(spans->writer, span->task_name);
    span->stated = false;
}

void rs_spans_carry_to_new_segment(struct rs_spans *spans)
{
    for_each_open(spans, 0, carry);
}
