#include "cpython/stacks.h"

#include <errno.h>

#define MAX_THREADS 8192
#define ATTEMPTS 4
/* A caller that has not moved is taken on trust, except in one read of this many. */
#define AUDIT_INTERVAL 16

int rs_python_list_threads(struct rs_python *python)
{
    const struct rs_python_layout *layout = python->codes.layout;
    struct rs_snapshot *memory = python->snapshot;
    rs_snapshot_begin(memory, python->pid, &python->list_plan);
    uint64_t interpreter =
        rs_snapshot_word(memory, python->runtime + layout->runtime_main_interpreter);
    python->interpreter = interpreter;
    python->threads.count = 0;
    python->threads_changed = false;
    /* There is none while Python starts, or after it has finalised. */
    if (!interpreter)
        return memory->failure;
    python->gil = layout->runtime_gil
                      ? python->runtime + layout->runtime_gil
                      : rs_snapshot_word(memory, interpreter + layout->interpreter_gil);
    python->first_thread = rs_snapshot_word(memory, interpreter + layout->interpreter_threads);
    for (uint64_t address = python->first_thread; address && !memory->failure;) {
        if (python->threads.count == MAX_THREADS ||
            rs_snapshot_word(memory, address + layout->thread_interpreter) != interpreter)
            return EFAULT;
        pid_t tid = (pid_t)rs_snapshot_word(memory, address + layout->thread_native_id);
        *RS_APPEND(python->threads) = (struct rs_python_thread_id){address, tid};
        address = rs_snapshot_word(memory, address + layout->thread_next);
    }
    rs_snapshot_end(memory, &python->list_plan);
    return memory->failure;
}

/* New threads join the list at its front. */
static void compare_first_thread(struct rs_python *python)
{
    uint64_t list = python->interpreter + python->codes.layout->interpreter_threads;
    if (rs_snapshot_word(python->snapshot, list) != python->first_thread)
        python->threads_changed = true;
}

void rs_python_look_for_threads(struct rs_python *python)
{
    rs_snapshot_begin(python->snapshot, python->pid, &(struct rs_read_plan){0});
    compare_first_thread(python);
}

/* How many times C has entered the interpreter on this thread, and not yet returned. */
static size_t count_entries(struct rs_python *python, uint64_t cframe)
{
    const struct rs_python_layout *layout = python->codes.layout;
    size_t count = 0;
    while (count <= RS_MAX_PYTHON_DEPTH &&
           (cframe = rs_snapshot_word(python->snapshot, cframe + layout->cframe_previous)))
        count++;
    return count;
}

/* Collects the frames, leaf first. False if they do not lead to a believable root. */
static bool walk(struct rs_python *python, uint64_t cframe, bool *cut_ret)
{
    const struct rs_python_layout *layout = python->codes.layout;
    struct rs_snapshot *memory = python->snapshot;
    uint64_t frame = rs_snapshot_word(memory, cframe + layout->cframe_frame);
    uint64_t landmark = 0;
    uint64_t owner = RS_OWNED_BY_C_STACK;
    bool is_entry = true;
    size_t entries = 0;
    python->walked.count = 0;
    for (size_t steps = 1; frame && python->walked.count < RS_MAX_PYTHON_DEPTH; steps++) {
        /* Brent's method: a loop brings the walk back to a landmark that it keeps moving. */
        if (memory->failure || frame == landmark || frame % 8 ||
            steps > (size_t)2 * RS_MAX_PYTHON_DEPTH + 1)
            return false;
        if ((steps & (steps - 1)) == 0)
            landmark = frame;
        owner = rs_snapshot_number(memory, frame + layout->frame_owner, 1);
        if (owner > RS_OWNED_BY_C_STACK)
            return false;
        is_entry = layout->frame_is_entry
                       ? rs_snapshot_number(memory, frame + layout->frame_is_entry, 1) == 1
                       : owner == RS_OWNED_BY_C_STACK;
        entries += is_entry;
        if (owner != RS_OWNED_BY_C_STACK)
            *RS_APPEND(python->walked) = (struct rs_python_frame){
                .address = frame,
                .code_address = rs_snapshot_word(memory, frame + layout->frame_code),
                .globals = rs_snapshot_word(memory, frame + layout->frame_globals),
                .instruction = rs_snapshot_word(memory, frame + layout->frame_instruction),
            };
        frame = rs_snapshot_word(memory, frame + layout->frame_previous);
    }
    *cut_ret = frame != 0;
    /* A generator that has just yielded has no caller either, so count before believing it. */
    bool rooted =
        is_entry && (owner != RS_OWNED_BY_GENERATOR || entries == count_entries(python, cframe));
    return !memory->failure && (*cut_ret || rooted);
}

static bool same_place(const struct rs_python_frame *a, const struct rs_python_frame *b)
{
    return a->address == b->address && a->code_address == b->code_address &&
           a->globals == b->globals && a->instruction == b->instruction;
}

/* Names the walked frames, and makes them the thread's stack if every one is sound. */
static bool resolve(struct rs_python *python, struct rs_python_thread *thread)
{
    size_t depth = python->walked.count;
    bool audit = thread->reads++ % AUDIT_INTERVAL == 0;
    size_t unchanged = 0;
    for (size_t level = 0; level < depth; level++) {
        struct rs_python_frame *frame = &python->walked.items[depth - 1 - level];
        const struct rs_python_frame *before = NULL;
        if (unchanged == level && level < thread->frames.count &&
            same_place(frame, &thread->frames.items[level]))
            before = &thread->frames.items[level];
        if (before && !audit && level + 1 < depth) {
            unchanged++;
            continue;
        }
        frame->code =
            rs_code_at(&python->codes, python->snapshot, frame->code_address, frame->globals);
        if (!frame->code)
            return false;
        frame->code_serial = frame->code->serial;
        if (before && before->code_serial == frame->code_serial) {
            unchanged++;
            continue;
        }
        /* A frame that has not started yet points one instruction before its first. */
        uint64_t start = frame->code_address + python->codes.layout->code_instructions;
        if (frame->instruction + 2 - start > frame->code->instruction_bytes)
            return false;
        frame->line = rs_code_line(frame->code, (int64_t)(frame->instruction - start));
    }
    RS_RESERVE(thread->frames, depth);
    for (size_t level = unchanged; level < depth; level++)
        thread->frames.items[level] = python->walked.items[depth - 1 - level];
    thread->frames.count = depth;
    thread->unchanged = unchanged;
    return true;
}

static enum rs_stack_result read_once(struct rs_python *python, struct rs_python_thread *thread)
{
    const struct rs_python_layout *layout = python->codes.layout;
    struct rs_snapshot *memory = python->snapshot;
    uint64_t address = thread->id.address;
    if (rs_snapshot_word(memory, address + layout->thread_interpreter) != python->interpreter ||
        (pid_t)rs_snapshot_word(memory, address + layout->thread_native_id) != thread->id.tid)
        return RS_STACK_THREAD_GONE;
    bool cut;
    if (!walk(python, rs_snapshot_word(memory, address + layout->thread_cframe), &cut))
        return RS_STACK_TORN;
    if (cut != thread->cut)
        thread->frames.count = 0;
    thread->cut = cut;
    thread->holds_gil = rs_snapshot_number(memory, python->gil + layout->gil_locked, 4) == 1 &&
                        rs_snapshot_word(memory, python->gil + layout->gil_last_holder) == address;
    compare_first_thread(python);
    return resolve(python, thread) ? RS_STACK_READ : RS_STACK_TORN;
}

enum rs_stack_result rs_python_read_stack(struct rs_python *python, struct rs_python_thread *thread)
{
    enum rs_stack_result result = RS_STACK_TORN;
    for (int attempt = 0; attempt < ATTEMPTS && result == RS_STACK_TORN; attempt++) {
        rs_snapshot_begin(python->snapshot, python->pid, &thread->plan);
        rs_code_cache_begin_round(&python->codes, attempt > 1);
        result = read_once(python, thread);
        rs_snapshot_end(python->snapshot, &thread->plan);
    }
    if (result != RS_STACK_READ)
        python->threads_changed = true;
    return result;
}

void rs_python_free(struct rs_python *python)
{
    rs_code_cache_free(&python->codes);
    free(python->threads.items);
    free(python->walked.items);
}
