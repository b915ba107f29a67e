#include "cli/child.h"
#include "cli/session.h"
#include "cli/view.h"
#include "format/directory.h"
#include "model/open.h"

/* A collector gives up by itself when it makes no progress, so this wait has an end. */
static void await_collectors(const struct rs_host *host)
{
    uint64_t notice_time = rs_now() + 3 * RS_SECOND;
    while (rs_host_has_collector(host->directory) && !rs_child_interrupted()) {
        if (rs_now() > notice_time) {
            rs_say("fetching the rest of the recording from the nodes (Ctrl-C stops waiting)");
            notice_time = UINT64_MAX;
        }
    }
}

static void finish(struct rs_host *host, char output[PATH_MAX], int held)
{
    struct rs_error error;
    await_collectors(host);
    if (!rs_host_stop(host, &error)) {
        rs_say("warning: %s", error.message);
        return;
    }
    rs_directory_locate(held, output);
    const char *path = output;
    RS_AUTO_RECORDING struct rs_recording *recording = rs_recording_open(&path, 1, &error);
    if (!recording) {
        rs_say("warning: %s", error.message);
        return;
    }
    rs_warn_of_losses(recording, output);
    rs_say("recorded %zu process%s in %s", recording->processes.count,
           recording->processes.count == 1 ? "" : "es", output);
}

static int run(const struct rs_verb *verb, int argc, char **argv)
{
    const char *output = RS_DEFAULT_PATH;
    const char *rate_text = NULL;
    const char *size_text = NULL;
    const struct rs_option options[] = {
        {"output", 'o', "DIR", &output, NULL, "where to record (default " RS_DEFAULT_PATH ")"},
        {"rate", 0, "HZ", &rate_text, NULL, "Python samples a second, or 0 for none (default 100)"},
        {"max-size", 0, "N", &size_text, NULL,
         "store at most this much for each node (500M, 2G), and count the rest as lost"},
        {0},
    };
    char **command = argv + rs_parse_options(verb, argc, argv, options, NULL);
    if (!command[0])
        rs_usage_error(verb,
                       "no command to record; give one, as in `rayscope run -- python job.py`");
    struct rs_error error;
    struct rs_settings settings;
    if (!rs_settings_from_environment(&settings, &error))
        rs_usage_error(verb, "%s", error.message);
    long rate = settings.rate;
    if (rate_text && !rs_parse_integer(rate_text, 0, RS_MAX_RATE, &rate))
        rs_usage_error(verb, "--rate takes a whole number from 0 to %d, not '%s'", RS_MAX_RATE,
                       rate_text);
    settings.rate = (int32_t)rate;
    if (size_text && (!rs_parse_size(size_text, &settings.max_size) || settings.max_size < 100000))
        rs_usage_error(verb, "--max-size takes a size of at least 100k, such as 500M, not '%s'",
                       size_text);

    /* Before the directory is made, so that a typing slip does not move the last recording. */
    int status = rs_child_check(command[0], &error);
    if (status != 0) {
        rs_report_failure(&error);
        return status;
    }
    if (!rs_session_create(&settings, output, &error))
        return rs_report_failure(&error);

    RS_AUTO_CLOSE int held = rs_directory_hold(settings.output);
    sigset_t original;
    rs_child_hold_signals(&original);
    struct rs_host host;
    bool recording = rs_session_start(&host, &settings, getpid(), &error);
    if (recording)
        rs_session_export(&host);
    else
        rs_say("warning: running the command without recording it: %s", error.message);
    status = rs_child_run(command, &original);
    /* Whoever read the command's errors may be gone, and that must not change our status. */
    signal(SIGPIPE, SIG_IGN);
    if (recording)
        finish(&host, settings.output, held);
    else
        rs_host_stop(&host, &error);
    return rs_child_exit_status(status);
}

const struct rs_verb rs_verb_run = {
    .name = "run",
    .arguments = "-- COMMAND...",
    .summary = "Record a command, its children and its Ray cluster.",
    .example = "rayscope run -o profile -- python job.py --epochs 2",
    .run = run,
    .takes_command = true,
};
