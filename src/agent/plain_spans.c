#include "agent/plain_spans.h"

#define MAX_DEPTH 32
#define END_OF_NEWEST (1 << 2 | RS_FORM_END)

/* A span that began in this run, and has no place on the lane unless it outlasts the run. */
struct plain_span {
    uint64_t id, start, child_time;
    uint32_t name;
};

struct run {
    struct rs_ring_words words;
    /* In ticks since the chunk's base. */
    uint64_t last_offset;
    uint64_t base_ns, ns_per_tick_q32;
    uint64_t clock_ns;
    /* The first stands for what encloses them all. */
    struct plain_span stack[MAX_DEPTH];
    size_t depth;
    /* The cells that all their rows share. */
    struct rs_row common;
};

__extension__ typedef unsigned __int128 wide;

static inline void write_row(struct rs_row *row, const struct rs_row *common,
                             struct plain_span span, struct plain_span *parent, uint64_t end)
{
    *row = *common;
    row->cells[RS_SPAN_ID] = span.id;
    row->cells[RS_SPAN_PARENT] = parent->id;
    row->cells[RS_SPAN_NAME] = span.name;
    row->cells[RS_SPAN_START] = span.start;
    row->cells[RS_SPAN_DURATION] = end - span.start;
    row->cells[RS_SPAN_CHILD_TIME] = span.child_time;
    parent->child_time += end - span.start;
}

static inline uint64_t time_of(uint64_t word, uint64_t base_ns, uint64_t rate, uint64_t not_before)
{
    uint64_t time = base_ns + (uint64_t)((wide)(word >> 16) * rate >> 32);
    return RS_MAX(time, not_before);
}

/* Until an event is not plain, or too late. Returns the next free row. */
static struct rs_row *fill_rows(struct run *run, const uint32_t *names, size_t name_count,
                                struct rs_row *row)
{
    /* Locals, which the stores to the rows cannot be taken to change. */
    const struct rs_row common = run->common;
    const uint64_t last_word = run->last_offset << 16 | 0xffff;
    const uint64_t base_ns = run->base_ns;
    const uint64_t rate = run->ns_per_tick_q32;
    const uint64_t *next = run->words.next;
    const uint64_t *end = run->words.end;
    uint64_t next_span = run->words.next_span;
    uint64_t time = run->clock_ns;
    struct plain_span *top = run->stack;
    for (; next < end && *next <= last_word; next++) {
        uint64_t word = *next;
        uint64_t operand = word >> 2 & (RS_OPERAND_LIMIT - 1);
        if ((word & 3) == RS_FORM_END && top > run->stack && top->id == next_span - operand) {
            time = time_of(word, base_ns, rate, time);
            write_row(row++, &common, *top, top - 1, time);
            top--;
            continue;
        }
        if (RS_UNLIKELY((word & 3) != RS_FORM_BEGIN || operand >= name_count || !names[operand] ||
                        top == &run->stack[MAX_DEPTH - 1]))
            break;
        time = time_of(word, base_ns, rate, time);
        struct plain_span span = {next_span++, time, 0, names[operand]};
        if (next + 1 < end && (uint16_t)next[1] == END_OF_NEWEST && next[1] <= last_word) {
            time = time_of(*++next, base_ns, rate, time);
            write_row(row++, &common, span, top, time);
        } else {
            *++top = span;
        }
    }
    run->words.next = next;
    run->words.next_span = next_span;
    run->clock_ns = time;
    run->depth = (size_t)(top - run->stack);
    return row;
}

static bool set_times(struct run *run, const struct rs_tick_scale *scale, uint64_t until_ticks,
                      uint64_t before_ns)
{
    uint64_t base_ticks = run->words.base_ticks;
    uint64_t first_offset = *run->words.next >> 16;
    uint64_t first_ns = rs_ticks_to_ns(scale, base_ticks + first_offset);
    if (base_ticks > until_ticks || first_ns >= before_ns || !(scale->ns_per_tick > 0))
        return false;
    run->ns_per_tick_q32 = (uint64_t)(scale->ns_per_tick * 0x1p32);
    run->base_ns = first_ns - (uint64_t)((wide)first_offset * run->ns_per_tick_q32 >> 32);
    /* No further than the rounded rate stays exact to a nanosecond. */
    double reach = RS_MIN((double)(before_ns - first_ns - 1) / scale->ns_per_tick, 0x1p32);
    run->last_offset = RS_MIN(until_ticks - base_ticks, first_offset + (uint64_t)reach);
    run->last_offset = RS_MIN(run->last_offset, UINT64_MAX >> 16);
    return true;
}

static void leave_open(struct rs_spans *spans, uint32_t ring, const struct run *run)
{
    static const struct rs_event plain_begin = {.type = RS_EVENT_BEGIN};
    for (const struct plain_span *span = &run->stack[1]; span <= &run->stack[run->depth]; span++) {
        rs_spans_begin(spans, ring, &plain_begin, span->id, span->name, span->start);
        struct rs_open_span *open = rs_spans_find(spans, span->id);
        if (open)
            open->child_time = span->child_time;
    }
}

size_t rs_take_plain_spans(struct rs_agent_process *process, uint32_t ring, uint64_t until_ticks,
                           uint64_t before_ns)
{
    struct rs_spans *spans = &process->spans;
    struct rs_lane *lane = &spans->lanes.items[ring];
    struct run run;
    run.words = rs_ring_unread(process->rings.items[ring]);
    const uint64_t *first = run.words.next;
    if ((*first & 3) != RS_FORM_BEGIN || run.words.end - first < 2 ||
        (first[1] & 3) == RS_FORM_LONG || rs_span_ring(run.words.next_span) != ring ||
        spans->discarded || !set_times(&run, &process->context->scale, until_ticks, before_ns))
        return 0;

    const struct rs_open_span *enclosing;
    struct rs_open_span *parent = rs_spans_innermost(spans, lane, &enclosing);
    run.clock_ns = process->clock_ns;
    run.stack[0] = (struct plain_span){.id = parent ? parent->id : 0};
    run.common = (struct rs_row){{
        [RS_SPAN_PROCESS] = spans->process,
        [RS_SPAN_THREAD] = (uint64_t)lane->tid,
        [RS_SPAN_TASK] = enclosing ? enclosing->task : 0,
        [RS_SPAN_TASK_NAME] = enclosing ? enclosing->task_name : 0,
    }};
    /* Each row takes two words. */
    size_t most = (size_t)(run.words.end - first) / 2;
    struct rs_row *rows = rs_segment_reserve_rows(spans->writer, RS_TABLE_SPANS, most);
    struct rs_row *end = fill_rows(&run, process->names.items, process->names.count, rows);
    rs_segment_commit_rows(spans->writer, RS_TABLE_SPANS, (size_t)(end - rows));

    /* If it has other children open, its child time is running anyway. */
    if (parent && !parent->open_children)
        parent->child_time += run.stack[0].child_time;
    lane->activity += end != rows;
    leave_open(spans, ring, &run);
    process->clock_ns = run.clock_ns;
    rs_ring_skip(process->rings.items[ring], &run.words);
    return (size_t)(run.words.next - first);
}
