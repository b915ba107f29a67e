/* Chrome's trace events. Each thread has a track of its spans and one of its sampled stacks. */
#include "export/export.h"

#include "export/output.h"
#include "format/attributes.h"
#include "model/stacks.h"

#include <inttypes.h>
#include <math.h>

/* Above any real thread id, so that a thread's stacks get a track of their own. */
#define STACK_TRACK_OFFSET (1U << 22)

struct open_frame {
    uint32_t function;
    uint64_t start;
};

/* Consecutive samples that have a function at the same depth make one slice. */
struct stack_track {
    RS_VECTOR(struct open_frame) open;
    uint32_t stack;
    uint64_t time, weight;
    bool has_spans, has_stacks;
};

struct chrome {
    struct rs_recording *recording;
    FILE *out;
    bool any;
    RS_VECTOR(struct stack_track) tracks;
    struct rs_frame_list frames;
    struct rs_buffer label;
};

static struct stack_track *track_of(struct chrome *chrome, const struct rs_thread_record *thread)
{
    while (chrome->tracks.count <= thread->index)
        *RS_APPEND(chrome->tracks) = (struct stack_track){0};
    return &chrome->tracks.items[thread->index];
}

static void write_time(FILE *out, const char *key, uint64_t ns)
{
    fprintf(out, ",\"%s\":%" PRIu64 ".%03u", key, ns / 1000, (unsigned)(ns % 1000));
}

/* Leaves the event's object open. Pids repeat across nodes, so processes are numbered anew. */
static void open_event(struct chrome *chrome, char phase, struct rs_slice name,
                       const struct rs_process *process, uint32_t track)
{
    fprintf(chrome->out,
            "%s\n{\"ph\":\"%c\",\"pid\":%zu,\"tid\":%u,\"name\":", chrome->any ? "," : "", phase,
            process->index + 1, track);
    rs_write_json(chrome->out, name);
    chrome->any = true;
}

static void write_moment(const struct chrome *chrome, const char *category, uint64_t time)
{
    fprintf(chrome->out, ",\"cat\":\"%s\"", category);
    write_time(chrome->out, "ts", time - RS_MIN(time, chrome->recording->start));
}

static void write_arguments(const struct chrome *chrome, const struct rs_span *span)
{
    static const char *const ours[] = {"unfinished", NULL};
    FILE *out = chrome->out;
    bool unfinished = span->flags & RS_SPAN_UNFINISHED;
    fputs(",\"args\":{", out);
    size_t count = rs_write_json_attributes(out, span->attributes, unfinished ? ours : NULL);
    if (unfinished)
        fprintf(out, "%s\"unfinished\":true", count ? "," : "");
    /* Viewers ignore these. They let a script rebuild the tree. */
    fprintf(out, "},\"span\":%" PRIu64 ",\"parent\":%" PRIu64 ",\"task\":%" PRIu64 "}", span->id,
            span->parent, span->task);
}

static void open_span_event(struct chrome *chrome, char phase, const struct rs_span *span,
                            uint64_t time)
{
    bool is_task = span->flags & RS_SPAN_IS_TASK;
    bool is_point = span->flags & RS_SPAN_IS_POINT;
    struct rs_slice name = rs_attributes_text(span->attributes, "name");
    struct rs_slice colour = rs_attributes_text(span->attributes, "cname");
    if (!name.size)
        name = rs_string(chrome->recording, span->name);
    open_event(chrome, phase, name, span->thread->process, (uint32_t)span->thread->tid);
    write_moment(chrome, is_task ? "task" : is_point ? "point" : "span", time);
    if (colour.size) {
        fputs(",\"cname\":", chrome->out);
        rs_write_json(chrome->out, colour);
    }
    if (phase == 'b' || phase == 'e')
        fprintf(chrome->out, ",\"id\":\"0x%zx%013" PRIx64 "\"", span->thread->process->index + 1,
                span->id);
}

static void visit_span(void *context, const struct rs_span *span)
{
    struct chrome *chrome = context;
    track_of(chrome, span->thread)->has_spans = true;
    if (span->flags & RS_SPAN_IS_POINT) {
        open_span_event(chrome, 'i', span, span->start);
        fputs(",\"s\":\"t\"", chrome->out);
        write_arguments(chrome, span);
    } else if (span->flags & RS_SPAN_OVERLAPS) {
        open_span_event(chrome, 'b', span, span->start);
        write_arguments(chrome, span);
        open_span_event(chrome, 'e', span, span->start + span->duration);
        fputc('}', chrome->out);
    } else {
        open_span_event(chrome, 'X', span, span->start);
        write_time(chrome->out, "dur", span->duration);
        write_arguments(chrome, span);
    }
}

static void visit_counter(void *context, const struct rs_counter *counter)
{
    struct chrome *chrome = context;
    /* A viewer can draw nothing else. */
    if (!isfinite(counter->value))
        return;
    track_of(chrome, counter->thread)->has_spans = true;
    open_event(chrome, 'C', rs_string(chrome->recording, counter->name), counter->thread->process,
               (uint32_t)counter->thread->tid);
    write_moment(chrome, "counter", counter->time);
    fputs(",\"args\":{\"value\":", chrome->out);
    rs_write_json_double(chrome->out, counter->value);
    fputs("}}", chrome->out);
}

/* Callers first: a viewer nests slices that start and end together in the order given. */
static void close_frames(struct chrome *chrome, const struct rs_thread_record *thread, size_t kept,
                         uint64_t time)
{
    struct stack_track *track = track_of(chrome, thread);
    for (size_t i = kept; i < track->open.count; i++) {
        const struct open_frame *frame = &track->open.items[i];
        open_event(chrome, 'X', rs_frame_label(chrome->recording, frame->function, &chrome->label),
                   thread->process, (uint32_t)thread->tid + STACK_TRACK_OFFSET);
        write_moment(chrome, "python", frame->start);
        write_time(chrome->out, "dur", time - RS_MIN(time, frame->start));
        fputc('}', chrome->out);
    }
    track->open.count = RS_MIN(kept, track->open.count);
}

static void visit_sample(void *context, const struct rs_sample *sample)
{
    struct chrome *chrome = context;
    struct stack_track *track = track_of(chrome, sample->thread);
    if (sample->time > track->time + track->weight + sample->weight * 3 / 2)
        close_frames(chrome, sample->thread, 0, track->time + track->weight);
    if (sample->stack != track->stack || track->open.count == 0) {
        chrome->frames.count = 0;
        rs_stack_unfold(chrome->recording, sample->stack, &chrome->frames);
        for (size_t depth = 0; depth < chrome->frames.count; depth++) {
            uint32_t function = rs_frame_function(chrome->recording, chrome->frames.items[depth]);
            if (depth < track->open.count && track->open.items[depth].function == function)
                continue;
            close_frames(chrome, sample->thread, depth, sample->time);
            *RS_APPEND(track->open) = (struct open_frame){function, sample->time};
        }
        close_frames(chrome, sample->thread, chrome->frames.count, sample->time);
    }
    track->has_stacks = true;
    track->stack = sample->stack;
    track->time = sample->time;
    track->weight = sample->weight;
}

static void write_name(struct chrome *chrome, const char *what, const struct rs_process *process,
                       uint32_t track, const char *name)
{
    open_event(chrome, 'M', rs_slice_of(what), process, track);
    fputs(",\"args\":{\"name\":", chrome->out);
    rs_write_json(chrome->out, rs_slice_of(name));
    fputs("}}", chrome->out);
}

static void finish_tracks(struct chrome *chrome)
{
    RS_AUTO_FREE bool *named = rs_alloc(chrome->recording->processes.count, sizeof *named);
    for (size_t i = 0; i < chrome->tracks.count; i++) {
        const struct rs_thread_record *thread = chrome->recording->threads.items[i];
        const struct rs_process *process = thread->process;
        struct stack_track *track = &chrome->tracks.items[i];
        close_frames(chrome, thread, 0, track->time + track->weight);
        free(track->open.items);
        if ((track->has_spans || track->has_stacks) && !named[process->index]) {
            write_name(chrome, "process_name", process, 0, process->label);
            named[process->index] = true;
        }
        if (track->has_spans)
            write_name(chrome, "thread_name", process, (uint32_t)thread->tid, thread->name);
        if (track->has_stacks) {
            RS_AUTO_FREE char *name = rs_format("%s (Python stacks)", thread->name);
            write_name(chrome, "thread_name", process, (uint32_t)thread->tid + STACK_TRACK_OFFSET,
                       name);
        }
    }
}

bool rs_export_chrome(struct rs_recording *recording, const struct rs_filter *filter, FILE *out,
                      struct rs_error *error)
{
    struct chrome chrome = {.recording = recording, .out = out};
    struct rs_visitor visitor = {&chrome, visit_span, visit_sample, visit_counter};
    fputs("{\"traceEvents\":[", out);
    bool done = rs_recording_scan(recording, filter, &visitor, error);
    finish_tracks(&chrome);
    fprintf(out, "\n],\"otherData\":{\"start_unix_ns\":\"%" PRIu64 "\"}}\n", recording->start);
    free(chrome.tracks.items);
    free(chrome.frames.items);
    rs_buffer_free(&chrome.label);
    return done;
}
