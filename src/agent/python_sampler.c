#include "agent/python_sampler.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/proc.h"

#include <errno.h>
#include <fcntl.h>

/* A new thread usually shows in a stack read. These catch the rest. */
#define LOOK_INTERVAL_NS (100 * RS_MILLISECOND)
#define LIST_INTERVAL_NS (2 * RS_SECOND)
/* A torn thread list clears at once. One that stays unreadable is that of another program. */
#define MAX_FAILED_LISTS 20

struct sampled_thread {
    struct rs_python_thread python;
    int schedule_fd, stat_fd;
    char schedule[64];
    uint64_t seen_ns;
    bool listed;
    /* The fields below describe the thread for as long as `schedule` stays the same. */
    bool settled;
    uint8_t state;
    /* The stack id up to each frame. */
    RS_VECTOR(uint32_t) stacks;
};

struct rs_python_sampler {
    struct rs_python python;
    struct rs_map by_tid;
    RS_VECTOR(struct sampled_thread *) threads;
    uint64_t next_look_ns, next_list_ns;
    unsigned failed_lists;
};

struct rs_python_sampler *rs_python_sampler_create(struct rs_python python)
{
    struct rs_python_sampler *sampler = rs_alloc(1, sizeof *sampler);
    sampler->python = python;
    return sampler;
}

static int open_thread_file(pid_t pid, pid_t tid, const char *name)
{
    char path[PATH_MAX];
    rs_path(path, "/proc/%d/task/%d/%s", pid, tid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static struct sampled_thread *add_thread(struct rs_python_sampler *sampler, pid_t tid)
{
    int stat_fd = open_thread_file(sampler->python.pid, tid, "stat");
    if (stat_fd < 0 && errno == ENOENT)
        return NULL;
    struct sampled_thread *thread = rs_alloc(1, sizeof *thread);
    thread->seen_ns = rs_now();
    thread->stat_fd = stat_fd;
    thread->schedule_fd = open_thread_file(sampler->python.pid, tid, "schedstat");
    *RS_APPEND(sampler->threads) = thread;
    rs_map_insert(&sampler->by_tid, (uint64_t)tid)->pointer = thread;
    return thread;
}

static void drop_unlisted(struct rs_python_sampler *sampler)
{
    size_t kept = 0;
    for (size_t i = 0; i < sampler->threads.count; i++) {
        struct sampled_thread *thread = sampler->threads.items[i];
        if (thread->listed) {
            thread->listed = false;
            sampler->threads.items[kept++] = thread;
            continue;
        }
        rs_map_remove(&sampler->by_tid, (uint64_t)thread->python.id.tid);
        rs_close_guard(&thread->schedule_fd);
        rs_close_guard(&thread->stat_fd);
        free(thread->python.frames.items);
        free(thread->stacks.items);
        free(thread);
    }
    sampler->threads.count = kept;
}

void rs_python_sampler_destroy(struct rs_python_sampler *sampler)
{
    if (!sampler)
        return;
    drop_unlisted(sampler);
    free(sampler->threads.items);
    rs_map_free(&sampler->by_tid);
    rs_python_free(&sampler->python);
    free(sampler);
}

static int update_threads(struct rs_python_sampler *sampler)
{
    struct rs_python *python = &sampler->python;
    int cause = rs_python_list_threads(python);
    if (cause) {
        python->threads_changed = true;
        return cause != EFAULT || ++sampler->failed_lists > MAX_FAILED_LISTS ? cause : 0;
    }
    sampler->failed_lists = 0;
    /* Oldest first: a thread that is still starting has no id yet, or that of its creator. */
    for (size_t i = python->threads.count; i--;) {
        struct rs_python_thread_id id = python->threads.items[i];
        struct sampled_thread *thread = rs_map_pointer(&sampler->by_tid, (uint64_t)id.tid);
        if (id.tid <= 0 || (thread && thread->listed)) {
            python->threads_changed = true;
            continue;
        }
        if (!thread && !(thread = add_thread(sampler, id.tid)))
            continue;
        thread->settled = thread->settled && thread->python.id.address == id.address;
        thread->python.id = id;
        thread->listed = true;
    }
    drop_unlisted(sampler);
    return 0;
}

/* The file's counts include how often the thread got a CPU, so they miss no wake-up. Kernels that
 * do not keep them show zeros, or lack the file. */
static bool may_have_run(struct sampled_thread *thread)
{
    char schedule[sizeof thread->schedule] = "";
    bool known = pread(thread->schedule_fd, schedule, sizeof schedule - 1, 0) > 0;
    bool same = strcmp(schedule, thread->schedule) == 0;
    memcpy(thread->schedule, schedule, sizeof schedule);
    return !known || !same || schedule[0] == '0';
}

static bool is_running(const struct sampled_thread *thread, bool *gone_ret)
{
    char text[128] = "";
    *gone_ret = pread(thread->stat_fd, text, sizeof text - 1, 0) < 0 && errno == ESRCH;
    return rs_proc_stat_state(text) == 'R';
}

static void intern_stack(struct sampled_thread *thread, struct rs_segment_writer *writer)
{
    const struct rs_python_thread *python = &thread->python;
    thread->stacks.count = python->unchanged;
    uint32_t stack = python->unchanged ? thread->stacks.items[python->unchanged - 1] : 0;
    if (python->cut && !stack) {
        uint32_t name = rs_segment_string(writer, rs_slice_of("[deeper frames cut]"));
        struct rs_frame marker = {.kind = RS_MARKER_FRAME, .name = name};
        stack = rs_segment_stack(writer, 0, rs_segment_frame(writer, marker));
    }
    for (size_t level = python->unchanged; level < python->frames.count; level++) {
        const struct rs_python_frame *seen = &python->frames.items[level];
        struct rs_frame frame = {
            .kind = RS_PYTHON_FRAME,
            .name = rs_segment_string(writer, rs_buffer_slice(&seen->code->name)),
            .file = rs_segment_string(writer, rs_buffer_slice(&seen->code->file)),
            .line = seen->line,
        };
        stack = rs_segment_stack(writer, stack, rs_segment_frame(writer, frame));
        *RS_APPEND(thread->stacks) = stack;
    }
}

static enum rs_stack_result observe(struct rs_python *python, struct sampled_thread *thread,
                                    struct rs_segment_writer *writer)
{
    /* A thread that was running is read again anyway, so do not ask whether it ran. */
    bool was_running = thread->state & RS_SAMPLE_ON_CPU;
    if (!was_running && !may_have_run(thread) && thread->settled)
        return RS_STACK_READ;
    thread->settled = false;
    bool gone;
    bool running = is_running(thread, &gone);
    python->threads_changed |= gone;
    enum rs_stack_result result =
        gone ? RS_STACK_THREAD_GONE : rs_python_read_stack(python, &thread->python);
    if (result != RS_STACK_READ)
        return result;
    intern_stack(thread, writer);
    thread->state = (uint8_t)((running ? RS_SAMPLE_ON_CPU : 0) |
                              (thread->python.holds_gil ? RS_SAMPLE_HOLDS_GIL : 0));
    thread->settled = !running && !was_running;
    return RS_STACK_READ;
}

int rs_python_sampler_run(struct rs_python_sampler *sampler, struct rs_segment_writer *writer,
                          uint64_t weight, struct rs_sample_queue *queue, uint64_t *rejected)
{
    uint64_t now = rs_now();
    if (now >= sampler->next_look_ns && sampler->threads.count) {
        sampler->next_look_ns = now + LOOK_INTERVAL_NS;
        rs_python_look_for_threads(&sampler->python);
    }
    if (sampler->python.threads_changed || now >= sampler->next_list_ns ||
        sampler->threads.count == 0) {
        sampler->next_list_ns = now + LIST_INTERVAL_NS;
        int cause = update_threads(sampler);
        if (cause)
            return cause;
    }
    for (size_t i = 0; i < sampler->threads.count; i++) {
        struct sampled_thread *thread = sampler->threads.items[i];
        enum rs_stack_result result = observe(&sampler->python, thread, writer);
        *rejected += result == RS_STACK_TORN;
        if (result != RS_STACK_READ || thread->stacks.count == 0)
            continue;
        *RS_APPEND(*queue) = (struct rs_pending_sample){
            .time = rs_now(),
            .weight = weight,
            .thread_seen = thread->seen_ns,
            .tid = thread->python.id.tid,
            .stack = thread->stacks.items[thread->stacks.count - 1],
            .state = thread->state,
        };
    }
    return 0;
}

void rs_python_sampler_forget_stacks(struct rs_python_sampler *sampler)
{
    for (size_t i = 0; i < sampler->threads.count; i++) {
        sampler->threads.items[i]->settled = false;
        sampler->threads.items[i]->python.frames.count = 0;
    }
}
