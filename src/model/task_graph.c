#include "model/task_graph.h"

#include "model/scan.h"

struct builder {
    struct rs_task_graph *graph;
    bool with_arrows;
    /* All but the takings, sorted by task, kind, index and time. */
    RS_VECTOR(struct rs_link) links;
    RS_VECTOR(struct rs_link) takings;
    /* From a submission to its task's key. */
    struct rs_span_map submitted;
};

struct range {
    const struct rs_link *first, *end;
};

static void collect(void *context, const struct rs_link *link)
{
    struct builder *builder = context;
    if (link->kind == RS_LINK_TAKES && builder->with_arrows)
        *RS_APPEND(builder->takings) = *link;
    else if (link->kind <= RS_LINK_SUBMITS || (link->kind == RS_LINK_MAKES && builder->with_arrows))
        *RS_APPEND(builder->links) = *link;
}

static int in_order(const void *left, const void *right)
{
    const struct rs_link *a = left;
    const struct rs_link *b = right;
    if (a->task != b->task)
        return RS_ORDER(a->task, b->task);
    if (a->kind != b->kind)
        return RS_ORDER(a->kind, b->kind);
    return a->index != b->index ? RS_ORDER(a->index, b->index) : RS_ORDER(a->time, b->time);
}

static const struct rs_link *first_from(const struct builder *builder, struct rs_link wanted)
{
    size_t low = 0;
    for (size_t high = builder->links.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (in_order(&builder->links.items[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return builder->links.items + low;
}

/* For RS_LINK_MAKES, only those of one object. */
static struct range find(const struct builder *builder, uint64_t task, enum rs_link_kind kind,
                         uint32_t index)
{
    const struct rs_link *end = builder->links.items + builder->links.count;
    struct range range;
    range.first = range.end =
        first_from(builder, (struct rs_link){.task = task, .kind = kind, .index = index});
    while (range.end < end && range.end->task == task && range.end->kind == kind &&
           (kind != RS_LINK_MAKES || range.end->index == index))
        range.end++;
    return range;
}

static void add_arrow(struct builder *builder, enum rs_arrow_kind kind, const struct rs_link *from,
                      const struct rs_link *to)
{
    *RS_APPEND(builder->graph->arrows) = (struct rs_arrow){from->span, to->span, kind};
}

/* A task's attempts lie just before its submission. */
static void follow_submission(struct builder *builder, const struct rs_link *submission)
{
    const struct rs_link *run = submission;
    while (run > builder->links.items && run[-1].task == submission->task &&
           run[-1].kind == RS_LINK_RUNS)
        run--;
    if (run < submission && run->index == 0)
        rs_span_map_insert(&builder->graph->waits, run->span)->number =
            run->time - RS_MIN(run->time, submission->time);
    if (!builder->with_arrows)
        return;
    rs_span_map_insert(&builder->submitted, submission->span)->number = submission->task;
    for (; run < submission; run++)
        add_arrow(builder, RS_ARROW_SUBMITTED, submission, run);
}

/* Of several attempts to make an object, the last before it was taken is the one that did. */
static void add_result(struct builder *builder, struct range makers, const struct rs_link *taker)
{
    const struct rs_link *maker = makers.end - 1;
    while (maker > makers.first && maker->time > taker->time)
        maker--;
    add_arrow(builder, RS_ARROW_RESULT, maker, taker);
}

static void follow_taking(struct builder *builder, const struct rs_link *taking)
{
    struct range makers = find(builder, taking->task, RS_LINK_MAKES, taking->index);
    if (makers.first == makers.end)
        makers = find(builder, taking->task, RS_LINK_RUNS, 0);
    if (makers.first == makers.end)
        return;
    const struct rs_map_entry *task = rs_span_map_find(&builder->submitted, taking->span);
    struct range takers =
        task ? find(builder, task->number, RS_LINK_RUNS, 0) : (struct range){taking, taking + 1};
    for (const struct rs_link *taker = takers.first; taker < takers.end; taker++)
        add_result(builder, makers, taker);
}

static int compare_keys(struct rs_span_key a, struct rs_span_key b)
{
    return a.process != b.process ? RS_ORDER(a.process, b.process) : RS_ORDER(a.span, b.span);
}

static int by_ends(const void *left, const void *right)
{
    const struct rs_arrow *a = left;
    const struct rs_arrow *b = right;
    int order = compare_keys(a->to, b->to);
    return order ? order : compare_keys(a->from, b->from);
}

/* A task may take several objects of one other. */
static void drop_repeated_arrows(struct rs_task_graph *graph)
{
    RS_SORT(graph->arrows, by_ends);
    size_t kept = 0;
    for (size_t i = 0; i < graph->arrows.count; i++)
        if (!kept || by_ends(&graph->arrows.items[kept - 1], &graph->arrows.items[i]) != 0)
            graph->arrows.items[kept++] = graph->arrows.items[i];
    graph->arrows.count = kept;
}

bool rs_task_graph_build(struct rs_task_graph *graph, struct rs_recording *recording,
                         bool with_arrows, struct rs_error *error)
{
    struct builder builder = {.graph = graph, .with_arrows = with_arrows};
    struct rs_visitor visitor = {.context = &builder, .link = collect};
    bool done = rs_recording_scan(recording, &(struct rs_filter){0}, &visitor, error);
    RS_SORT(builder.links, in_order);
    for (size_t i = 0; i < builder.links.count; i++)
        if (builder.links.items[i].kind == RS_LINK_SUBMITS)
            follow_submission(&builder, &builder.links.items[i]);
    for (size_t i = 0; builder.links.count && i < builder.takings.count; i++)
        follow_taking(&builder, &builder.takings.items[i]);
    drop_repeated_arrows(graph);
    free(builder.links.items);
    free(builder.takings.items);
    rs_span_map_free(&builder.submitted);
    return done;
}

void rs_task_graph_free(struct rs_task_graph *graph)
{
    free(graph->arrows.items);
    rs_span_map_free(&graph->waits);
}

bool rs_task_wait(const struct rs_task_graph *graph, const struct rs_span *task, uint64_t *ns_ret)
{
    const struct rs_map_entry *entry = rs_span_map_find(&graph->waits, rs_key_of(task));
    *ns_ret = entry ? entry->number : 0;
    return entry != NULL;
}
