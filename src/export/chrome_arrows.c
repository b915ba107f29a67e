#include "export/chrome_arrows.h"

enum side { AT_START, AT_END };

struct rs_arrow_end {
    /* NULL unless the span was exported. */
    const struct rs_thread_record *thread;
    uint64_t times[2];
    /* A viewer ties an arrow only to an `X` event, so a `b`/`e` pair gets a tiny one. */
    bool lacks_anchor[2];
};

static void expect(struct rs_chrome_arrows *arrows, struct rs_span_key span)
{
    struct rs_map_entry *entry = rs_span_map_insert(&arrows->positions, span);
    if (!entry->number) {
        *RS_APPEND(arrows->ends) = (struct rs_arrow_end){0};
        entry->number = arrows->ends.count;
    }
}

void rs_chrome_arrows_prepare(struct rs_chrome_arrows *arrows, const struct rs_task_graph *graph)
{
    for (size_t i = 0; i < graph->arrows.count; i++) {
        expect(arrows, graph->arrows.items[i].from);
        expect(arrows, graph->arrows.items[i].to);
    }
}

static struct rs_arrow_end *end_for(const struct rs_chrome_arrows *arrows, struct rs_span_key span)
{
    const struct rs_map_entry *entry = rs_span_map_find(&arrows->positions, span);
    return entry ? &arrows->ends.items[entry->number - 1] : NULL;
}

void rs_chrome_arrows_see(struct rs_chrome_arrows *arrows, const struct rs_span *span)
{
    struct rs_arrow_end *end = end_for(arrows, rs_key_of(span));
    bool overlaps = span->flags & RS_SPAN_OVERLAPS;
    /* A nanosecond inside the span, where nothing else of its thread begins or ends. */
    uint64_t margin = span->duration >= 2;
    if (end)
        *end = (struct rs_arrow_end){span->thread,
                                     {span->start + margin, span->start + span->duration - margin},
                                     {overlaps, overlaps}};
}

static void open_at(struct rs_chrome_writer *writer, char phase, const char *name,
                    const struct rs_thread_record *thread, uint64_t time)
{
    rs_chrome_open_event(writer, phase, rs_slice_of(name), thread->process, (uint32_t)thread->tid);
    rs_chrome_write_moment(writer, "link", time);
}

static void write_end(struct rs_chrome_writer *writer, char phase, const struct rs_arrow *arrow,
                      size_t id, struct rs_arrow_end *end, enum side side)
{
    if (end->lacks_anchor[side]) {
        open_at(writer, 'X', "link", end->thread, end->times[side] - 1);
        rs_chrome_write_duration(writer, 2);
        fputc('}', writer->out);
        end->lacks_anchor[side] = false;
    }
    open_at(writer, phase, arrow->kind == RS_ARROW_SUBMITTED ? "submitted" : "result", end->thread,
            end->times[side]);
    fprintf(writer->out, ",\"id\":%zu%s}", id, phase == 'f' ? ",\"bp\":\"e\"" : "");
}

void rs_chrome_arrows_finish(struct rs_chrome_arrows *arrows, const struct rs_task_graph *graph,
                             struct rs_chrome_writer *writer)
{
    for (size_t i = 0; i < graph->arrows.count; i++) {
        const struct rs_arrow *arrow = &graph->arrows.items[i];
        struct rs_arrow_end *from = end_for(arrows, arrow->from);
        struct rs_arrow_end *to = end_for(arrows, arrow->to);
        if (!from || !to || !from->thread || !to->thread)
            continue;
        /* A task may start before its submission returns, and an arrow must go forwards. */
        bool from_end = arrow->kind == RS_ARROW_RESULT && from->times[AT_END] < to->times[AT_START];
        /* An object that a task came by in some way that we do not see, and then got itself. */
        if (arrow->kind == RS_ARROW_RESULT && !from_end &&
            from->thread->process == to->thread->process)
            continue;
        write_end(writer, 's', arrow, i + 1, from, from_end ? AT_END : AT_START);
        write_end(writer, 'f', arrow, i + 1, to, AT_START);
    }
    rs_span_map_free(&arrows->positions);
    free(arrows->ends.items);
}
