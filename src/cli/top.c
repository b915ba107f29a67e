#include "base/escape.h"
#include "cli/view.h"
#include "model/stacks.h"

#include <inttypes.h>
#include <limits.h>

static int by_total(const void *left, const void *right)
{
    const struct rs_function_total *a = left;
    const struct rs_function_total *b = right;
    if (a->total.samples != b->total.samples)
        return RS_ORDER(b->total.samples, a->total.samples);
    return RS_ORDER(b->function, a->function);
}

static int by_self(const void *left, const void *right)
{
    const struct rs_function_total *a = left;
    const struct rs_function_total *b = right;
    int order = RS_ORDER(b->self.samples, a->self.samples);
    return order ? order : by_total(left, right);
}

static double percent(struct rs_tally part, const struct rs_profile *profile)
{
    return 100.0 * (double)part.samples / (double)profile->total.samples;
}

static void print_function_json(const struct rs_recording *recording,
                                const struct rs_profile *profile,
                                const struct rs_function_total *row)
{
    struct rs_frame frame = rs_frame_get(recording, row->function);
    fputs("\n{\"name\":", stdout);
    rs_write_json(stdout, rs_string(recording, frame.name));
    fputs(",\"file\":", stdout);
    rs_write_json(stdout, rs_string(recording, frame.file));
    printf(",\"self_samples\":%" PRIu64 ",\"total_samples\":%" PRIu64 ",\"self_ns\":%" PRIu64
           ",\"total_ns\":%" PRIu64 ",\"self_percent\":%.2f,\"total_percent\":%.2f}",
           row->self.samples, row->total.samples, row->self.time, row->total.time,
           percent(row->self, profile), percent(row->total, profile));
}

static void print_functions(struct rs_recording *recording, const struct rs_profile *profile,
                            size_t limit, bool inclusive, bool json)
{
    size_t count;
    RS_AUTO_FREE struct rs_function_total *rows = rs_profile_functions(profile, recording, &count);
    qsort(rows, count, sizeof *rows, inclusive ? by_total : by_self);
    RS_AUTO_BUFFER struct rs_buffer label = {0};
    if (!json)
        printf("%7s %9s %7s %9s  function (of %" PRIu64 " samples)\n", "self", "", "total", "",
               profile->total.samples);
    for (size_t i = 0; i < RS_MIN(count, limit); i++) {
        if (json) {
            fputs(i ? "," : "", stdout);
            print_function_json(recording, profile, &rows[i]);
            continue;
        }
        printf("%6.1f%% %9s %6.1f%% %9s  ", percent(rows[i].self, profile),
               rs_duration(rows[i].self.time).text, percent(rows[i].total, profile),
               rs_duration(rows[i].total.time).text);
        rs_write_plain(stdout, rs_frame_label(recording, rows[i].function, &label));
        putchar('\n');
    }
}

static void print_threads(const struct rs_recording *recording, const struct rs_profile *profile,
                          bool json)
{
    if (!json)
        printf("%9s %9s %8s  thread\n", "samples", "time", "tid");
    for (size_t i = 0, printed = 0; i < profile->threads.count; i++) {
        const struct rs_thread_record *thread = recording->threads.items[i];
        struct rs_tally tally = profile->threads.items[i];
        if (tally.samples == 0)
            continue;
        if (json) {
            printf("%s\n{\"pid\":%d,\"tid\":%d,\"samples\":%" PRIu64 ",\"name\":",
                   printed++ ? "," : "", thread->process->pid, thread->tid, tally.samples);
            rs_write_json(stdout, rs_slice_of(thread->name));
            fputs(",\"process\":", stdout);
            rs_write_json(stdout, rs_slice_of(thread->process->label));
            putchar('}');
        } else {
            RS_AUTO_FREE char *name = rs_format("%s of %s", thread->name, thread->process->label);
            printf("%9" PRIu64 " %9s %8d  ", tally.samples, rs_duration(tally.time).text,
                   thread->tid);
            rs_write_plain(stdout, rs_slice_of(name));
            putchar('\n');
        }
    }
}

static int top(const struct rs_verb *verb, int argc, char **argv)
{
    bool json = false;
    bool inclusive = false;
    bool list_threads = false;
    const char *count = "20";
    const struct rs_option options[] = {
        {"top", 'n', "N", &count, NULL, "how many functions to show (default 20)"},
        {"inclusive", 'i', .flag = &inclusive, .help = "rank by total time, callees included"},
        {"list-threads", .flag = &list_threads, .help = "list the sampled threads instead"},
        {"json", .flag = &json, .help = "print JSON"},
        {0},
    };
    struct rs_view view = rs_view_parse(verb, argc, argv, options);
    long limit;
    if (!rs_parse_integer(count, 1, LONG_MAX, &limit))
        rs_usage_error(verb, "--top takes a whole number above 0, not '%s'", count);
    RS_AUTO_RECORDING struct rs_recording *recording = rs_view_open(&view);
    if (!recording)
        return RS_EXIT_FAILED;
    struct rs_error error;
    RS_AUTO_PROFILE struct rs_profile profile = {0};
    if (!rs_profile_collect(&profile, recording, &view.filter, &error))
        return rs_report_failure(&error);

    fputs(json ? "[" : "", stdout);
    if (profile.total.samples == 0)
        rs_say("no samples: sampling was off, no Python ran for long enough, or the filters match "
               "none");
    else if (list_threads)
        print_threads(recording, &profile, json);
    else
        print_functions(recording, &profile, (size_t)limit, inclusive, json);
    fputs(json ? "\n]\n" : "", stdout);
    return rs_view_finish(&view, recording);
}

const struct rs_verb rs_verb_top = {
    .name = "top",
    .arguments = "[PATH...]",
    .summary = "List the functions in which the most time was sampled.",
    .example = "rayscope top rayscope.out --mode cpu -n 10",
    .run = top,
};
