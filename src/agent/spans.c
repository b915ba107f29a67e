#include "agent/spans.h"

/* A sample's scope holds its task and at most this many of its innermost spans. */
#define MAX_SCOPE_DEPTH 32

void rs_spans_add_lane(struct rs_spans *spans)
{
    *RS_APPEND(spans->lanes) = (struct rs_lane){0};
}

static void detach(struct rs_spans *spans, const struct rs_open_span *span)
{
    struct rs_map_entry *entry = rs_map_insert(&spans->detached, span->id);
    if (!entry->pointer)
        entry->pointer = rs_alloc(1, sizeof *span);
    struct rs_open_span *kept = entry->pointer;
    *kept = *span;
    kept->flags |= RS_SPAN_OVERLAPS;
    if (span->is_async)
        spans->lanes.items[rs_span_ring(span->id)].interleaved++;
}

void rs_spans_assign_lane(struct rs_spans *spans, uint32_t lane_index, pid_t tid)
{
    struct rs_lane *lane = &spans->lanes.items[lane_index];
    if (lane->tid == tid || tid <= 0)
        return;
    /* What the last thread left open is no parent to the spans of the next. */
    for (size_t i = 0; i < lane->open.count; i++)
        detach(spans, &lane->open.items[i]);
    lane->open.count = 0;
    if (rs_map_number(&spans->lane_by_tid, (uint64_t)lane->tid) == lane_index)
        rs_map_remove(&spans->lane_by_tid, (uint64_t)lane->tid);
    rs_map_insert(&spans->lane_by_tid, (uint64_t)tid)->number = lane_index;
    lane->tid = tid;
}

static inline struct rs_open_span *find_on_lane(const struct rs_spans *spans, uint64_t id)
{
    if (rs_span_ring(id) >= spans->lanes.count)
        return NULL;
    const struct rs_lane *lane = &spans->lanes.items[rs_span_ring(id)];
    size_t depth = lane->open.count;
    while (depth && lane->open.items[depth - 1].id > id)
        depth--;
    return depth && lane->open.items[depth - 1].id == id ? &lane->open.items[depth - 1] : NULL;
}

struct rs_open_span *rs_spans_find(const struct rs_spans *spans, uint64_t id)
{
    if (!id)
        return NULL;
    struct rs_open_span *span = find_on_lane(spans, id);
    return span ? span : rs_map_pointer(&spans->detached, id);
}

static struct rs_open_span *sole_task(const struct rs_spans *spans)
{
    return spans->threads_serve_task && spans->open_tasks == 1
               ? rs_spans_find(spans, spans->newest_task)
               : NULL;
}

static struct rs_open_span *find_parent(const struct rs_spans *spans, const struct rs_lane *lane,
                                        const struct rs_event *event)
{
    if (event->flags & RS_BEGIN_TASK)
        return NULL;
    if (event->span) {
        struct rs_open_span *parent = rs_spans_find(spans, event->span);
        return parent ? parent : rs_spans_find(spans, event->number);
    }
    size_t depth = lane->open.count;
    while (event->flags & RS_BEGIN_ASYNC && depth && lane->open.items[depth - 1].is_async)
        depth--;
    return depth ? &lane->open.items[depth - 1] : sole_task(spans);
}

/* Async spans stay on their lane for as long as they nest like any others. */
static void place(struct rs_spans *spans, struct rs_lane *lane, const struct rs_open_span *span)
{
    const struct rs_open_span *top = lane->open.count ? span - 1 : NULL;
    bool nests = lane->interleaved == 0 && (!top || !top->is_async || top->id == span->parent);
    if (!span->is_async || nests || span->flags & RS_SPAN_IS_POINT) {
        lane->open.count++;
        return;
    }
    detach(spans, span);
    while (lane->open.count && lane->open.items[lane->open.count - 1].is_async)
        detach(spans, &lane->open.items[--lane->open.count]);
}

void rs_spans_begin(struct rs_spans *spans, uint32_t lane_index, const struct rs_event *event,
                    uint64_t id, uint32_t name, uint64_t time)
{
    if (!id || rs_span_ring(id) != lane_index)
        return;
    struct rs_lane *lane = &spans->lanes.items[lane_index];
    RS_RESERVE(lane->open, lane->open.count + 1);
    struct rs_open_span *span = &lane->open.items[lane->open.count];
    *span = (struct rs_open_span){
        .id = id,
        .task = event->number,
        .start = time,
        .name = name,
        .tid = lane->tid,
        .flags = event->flags & RS_BEGIN_POINT ? RS_SPAN_IS_POINT : 0,
        .is_async = event->flags & RS_BEGIN_ASYNC,
    };
    struct rs_open_span *parent = find_parent(spans, lane, event);
    if (parent) {
        span->parent = parent->id;
        span->task = parent->task;
        span->task_name = parent->task_name;
        if (!(span->flags & RS_SPAN_IS_POINT) && parent->open_children++ == 0)
            parent->children_since = time;
    }
    if (event->flags & RS_BEGIN_TASK) {
        span->flags |= RS_SPAN_IS_TASK;
        span->task = spans->newest_task = id;
        span->task_name = name;
        spans->open_tasks++;
    }
    place(spans, lane, span);
}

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

static inline void end_on_lane(struct rs_spans *spans, struct rs_open_span *span, uint64_t time)
{
    struct rs_lane *lane = &spans->lanes.items[rs_span_ring(span->id)];
    size_t above = (size_t)(lane->open.items + lane->open.count - 1 - span);
    /* What outlives its task is the odd one out, and no parent to the spans of later tasks. */
    for (; above && span->flags & RS_SPAN_IS_TASK && !span->is_async; above--)
        detach(spans, &lane->open.items[--lane->open.count]);
    write_row(spans, span, time, above ? RS_SPAN_OVERLAPS : 0);
    if (span->attributes.items)
        rs_buffer_free(&span->attributes);
    if (above)
        memmove(span, span + 1, above * sizeof *span);
    lane->open.count--;
}

bool rs_spans_end(struct rs_spans *spans, uint64_t id, uint64_t time)
{
    struct rs_open_span *on_lane = find_on_lane(spans, id);
    struct rs_open_span *span = on_lane ? on_lane : rs_map_pointer(&spans->detached, id);
    if (!span)
        return false;
    struct rs_open_span *parent = rs_spans_find(spans, span->parent);
    if (parent && !(span->flags & RS_SPAN_IS_POINT) && --parent->open_children == 0)
        parent->child_time += time - parent->children_since;
    if (span->flags & RS_SPAN_IS_TASK)
        spans->open_tasks--;

    if (on_lane) {
        end_on_lane(spans, span, time);
        return true;
    }
    write_row(spans, span, time, 0);
    rs_buffer_free(&span->attributes);
    spans->lanes.items[rs_span_ring(id)].interleaved -= span->is_async;
    rs_map_remove(&spans->detached, id);
    free(span);
    return true;
}

static uint32_t push_scope(const struct rs_spans *spans, uint32_t scope, enum rs_frame_kind kind,
                           uint32_t name)
{
    uint32_t frame = rs_segment_frame(spans->writer, (struct rs_frame){.kind = kind, .name = name});
    return rs_segment_stack(spans->writer, scope, frame);
}

uint32_t rs_spans_scope(const struct rs_spans *spans, pid_t tid, uint64_t active_ns,
                        uint64_t *task_ret)
{
    static const struct rs_lane no_lane;
    static const struct rs_open_span no_span;
    const struct rs_map_entry *entry = rs_map_find(&spans->lane_by_tid, (uint64_t)tid);
    const struct rs_lane *lane = entry ? &spans->lanes.items[entry->number] : &no_lane;
    size_t depth = lane->open.count;
    const struct rs_open_span *inner = depth ? &lane->open.items[depth - 1] : &no_span;
    const struct rs_open_span *task = depth ? NULL : sole_task(spans);
    if (task && active_ns >= task->start)
        inner = task;
    *task_ret = inner->task;
    uint32_t scope = inner->task ? push_scope(spans, 0, RS_TASK_FRAME, inner->task_name) : 0;
    for (size_t i = depth - RS_MIN(depth, MAX_SCOPE_DEPTH); i < depth; i++)
        if (!(lane->open.items[i].flags & (RS_SPAN_IS_TASK | RS_SPAN_IS_POINT)))
            scope = push_scope(spans, scope, RS_SPAN_FRAME, lane->open.items[i].name);
    return scope;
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

static void state_open(struct rs_spans *spans, struct rs_open_span *span, uint64_t time)
{
    if (span->stated)
        return;
    write_row(spans, span, time, RS_SPAN_PROVISIONAL | RS_SPAN_UNFINISHED);
    span->stated = true;
    span->flags |= RS_SPAN_REPLACES;
}

void rs_spans_state_open(struct rs_spans *spans, uint64_t time)
{
    for_each_open(spans, time, state_open);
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

static void abandon(struct rs_spans *spans, struct rs_open_span *span, uint64_t time)
{
    write_row(spans, span, time, RS_SPAN_UNFINISHED);
    rs_buffer_free(&span->attributes);
}

void rs_spans_finish(struct rs_spans *spans, uint64_t time)
{
    for_each_open(spans, time, abandon);
    for (size_t i = 0; i < spans->lanes.count; i++)
        free(spans->lanes.items[i].open.items);
    for (size_t i = 0; i < spans->detached.capacity; i++)
        free(spans->detached.entries[i].pointer);
    free(spans->lanes.items);
    rs_map_free(&spans->detached);
    rs_map_free(&spans->lane_by_tid);
}
