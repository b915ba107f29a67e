#include "model/filter.h"

#include "base/files.h"
#include "model/stacks.h"

static bool matches_id_or_name(const char *pattern, pid_t id, const char *name)
{
    char *end;
    long number = strtol(pattern, &end, 10);
    return *pattern && !*end ? number == id : strstr(name, pattern) != NULL;
}

static bool matches_node(const char *pattern, const struct rs_node *node)
{
    return strcmp(node->address, pattern) == 0 || strcmp(node->hostname, pattern) == 0 ||
           rs_starts_with(node->id, pattern);
}

bool rs_filter_thread(const struct rs_filter *filter, const struct rs_thread_record *thread)
{
    const struct rs_process *process = thread->process;
    const struct rs_process *family = rs_process_family(process);
    /* Our own visits to a node are no part of the job. */
    if (rs_slice_is(rs_process_role(process), "collector"))
        return false;
    if (filter->node && !matches_node(filter->node, process->node))
        return false;
    if (filter->process && !matches_id_or_name(filter->process, process->pid, process->label) &&
        !rs_slice_is(rs_process_text(family, "worker_id"), filter->process))
        return false;
    if (filter->actor &&
        !rs_slice_contains(rs_process_text(family, "actor_class"), filter->actor) &&
        !rs_slice_is(rs_process_text(family, "actor_id"), filter->actor))
        return false;
    return !filter->thread || matches_id_or_name(filter->thread, thread->tid, thread->name);
}

bool rs_filter_time(const struct rs_filter *filter, const struct rs_recording *recording,
                    uint64_t first, uint64_t last)
{
    return (!filter->since || last >= recording->start + filter->since) &&
           (!filter->until || first <= recording->start + filter->until);
}

static bool matches_name(const char *pattern, const struct rs_recording *recording, uint32_t name)
{
    return !pattern || rs_slice_contains(rs_string(recording, name), pattern);
}

static bool matches_task(const struct rs_filter *filter, const struct rs_recording *recording,
                         uint32_t name)
{
    return matches_name(filter->task, recording, name) &&
           (!filter->operator_name ||
            matches_name(filter->operator_name, recording, rs_operator_of(recording, name)));
}

bool rs_filter_span(const struct rs_filter *filter, const struct rs_recording *recording,
                    const struct rs_span *span)
{
    return rs_filter_time(filter, recording, span->start, span->start + span->duration) &&
           matches_task(filter, recording, span->task_name) &&
           matches_name(filter->span, recording, span->name);
}

static bool scope_has(const struct rs_recording *recording, uint32_t scope, const char *pattern)
{
    for (; pattern && scope; scope = rs_stack_get(recording, scope).parent) {
        struct rs_frame frame = rs_frame_get(recording, rs_stack_get(recording, scope).frame);
        if (matches_name(pattern, recording, frame.name))
            return true;
    }
    return !pattern;
}

bool rs_filter_sample(const struct rs_filter *filter, const struct rs_recording *recording,
                      const struct rs_sample *sample)
{
    return (sample->state & filter->state) == filter->state &&
           rs_filter_time(filter, recording, sample->time, sample->time) &&
           (!(filter->task || filter->operator_name) ||
            matches_task(filter, recording, rs_scope_task(recording, sample->scope))) &&
           scope_has(recording, sample->scope, filter->span);
}
