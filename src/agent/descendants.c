#include "agent/descendants.h"

#include "agent/interpreter.h"
#include "base/files.h"
#include "base/proc.h"

#include <fcntl.h>

#define MAX_SCANS_BETWEEN_PROBES 8
#define MAX_SCANS_BETWEEN_LISTINGS 10

enum kinship {
    STRANGER,
    /* Its Python children are sampled. */
    FAMILY,
    /* One of Ray's daemons or ours. Ray's workers, below them, register by themselves. */
    SERVICE,
};

struct seen_process {
    struct rs_proc_stat stat;
    enum kinship kinship;
    bool registered;
    uint32_t flags;
    uint64_t first_scan, last_scan, next_probe;
};

static bool is_in_rays_daemons(const char *path)
{
    static const char *const folders[] = {"/ray/core/", "/ray/dashboard/", "/ray/_private/",
                                          "/ray/autoscaler/"};
    for (size_t i = 0; i < RS_COUNT_OF(folders); i++) {
        /* Not any folder of that name: the home directory in Ray's images is /home/ray. */
        char library[PATH_MAX];
        const char *found = strstr(path, folders[i]);
        if (found && rs_path(library, "%.*s/ray/_raylet.so", (int)(found - path), path) &&
            access(library, F_OK) == 0)
            return true;
    }
    return false;
}

static bool is_service(pid_t pid)
{
    char text[3 * PATH_MAX];
    size_t size = rs_read_command(pid, text, sizeof text);
    const char *argument = text;
    for (int i = 0; i < 4 && argument < text + size; i++, argument += strlen(argument) + 1)
        if (is_in_rays_daemons(argument) || rs_starts_with(argument, "ray.util.client.") ||
            rs_starts_with(argument, "rayscope._ray."))
            return true;
    return pid == getpid();
}

/* Listing /proc is costly, and finds nothing new unless a pid has been given out. Some sandboxes
 * do not say, and ended processes have to be forgotten too, so it is never put off for long. */
static bool is_listing_due(struct rs_descendants *descendants)
{
    char text[128];
    rs_read_small_file(AT_FDCWD, "/proc/loadavg", text, sizeof text);
    const char *field = strrchr(text, ' ');
    uint64_t newest_pid = field ? strtoull(field, NULL, 10) : 0;
    bool is_same = newest_pid && newest_pid == descendants->newest_pid;
    descendants->newest_pid = newest_pid;
    return !is_same || descendants->scan % MAX_SCANS_BETWEEN_LISTINGS == 0;
}

static void list_processes(struct rs_descendants *descendants)
{
    RS_AUTO_DIRECTORY DIR *listing = rs_open_directory(AT_FDCWD, "/proc");
    for (const char *name; (name = rs_next_name(listing));) {
        uint64_t pid = strtoull(name, NULL, 10);
        struct seen_process *seen = rs_map_pointer(&descendants->by_pid, pid);
        struct rs_proc_stat stat;
        if (pid && !seen && rs_proc_stat_read((pid_t)pid, &stat)) {
            seen = rs_alloc(1, sizeof *seen);
            *seen = (struct seen_process){.stat = stat, .first_scan = descendants->scan};
            rs_map_insert(&descendants->by_pid, pid)->pointer = seen;
        }
        if (seen)
            seen->last_scan = descendants->scan;
    }
    for (size_t i = 0; i < descendants->by_pid.capacity;) {
        struct rs_map_entry entry = descendants->by_pid.entries[i];
        if (entry.key && ((struct seen_process *)entry.pointer)->last_scan != descendants->scan) {
            /* Another entry may move into this slot. */
            rs_map_remove(&descendants->by_pid, entry.key);
            free(entry.pointer);
        } else {
            i++;
        }
    }
}

static void mark_root(struct rs_descendants *descendants, pid_t pid, uint64_t start_time,
                      uint32_t flags)
{
    struct seen_process *seen = rs_map_pointer(&descendants->by_pid, (uint64_t)pid);
    if (seen && seen->stat.start_time == start_time) {
        seen->kinship = FAMILY;
        seen->registered = true;
        seen->flags = flags & ~(uint32_t)RS_PROCESS_ACTOR;
    }
}

static void inherit(const struct rs_descendants *descendants, pid_t pid, struct seen_process *seen,
                    unsigned depth)
{
    /* Wait one scan: between fork and exec a child still has its parent's command line. */
    if (seen->kinship != STRANGER || seen->first_scan == descendants->scan || depth > 64)
        return;
    struct seen_process *parent = rs_map_pointer(&descendants->by_pid, (uint64_t)seen->stat.parent);
    if (!parent)
        return;
    inherit(descendants, seen->stat.parent, parent, depth + 1);
    if (parent->kinship == STRANGER)
        return;
    seen->kinship = parent->kinship == SERVICE || is_service(pid) ? SERVICE : FAMILY;
    seen->flags = parent->flags;
}

static void follow_if_python(const struct rs_descendants *descendants,
                             struct rs_process_table *table, pid_t pid, struct seen_process *seen)
{
    if (seen->kinship != FAMILY || !(seen->flags & RS_PROCESS_SAMPLED) ||
        descendants->scan < seen->next_probe)
        return;
    /* It may exec Python later, so keep looking, less and less often. */
    uint64_t age = descendants->scan - seen->first_scan;
    seen->next_probe = descendants->scan + RS_MIN(age, MAX_SCANS_BETWEEN_PROBES);
    struct rs_python python;
    struct rs_error error;
    uint64_t version;
    if (rs_process_table_find(table, pid, seen->stat.start_time) || is_service(pid) ||
        rs_interpreter_find(pid, table->context->snapshot, &python, &version, &error) ==
            RS_INTERPRETER_ABSENT)
        return;
    struct rs_agent_process *process = rs_process_create(table->context, rs_random_id(), pid,
                                                         seen->stat.parent, seen->stat.start_time);
    struct rs_proc_stat stat;
    process->should_register = seen->first_scan > 1 && !seen->registered &&
                               rs_proc_stat_read(pid, &stat) && !stat.only_forked;
    process->flags = seen->flags;
    *RS_APPEND(table->live) = process;
}

void rs_descendants_scan(struct rs_descendants *descendants, struct rs_process_table *table)
{
    const struct rs_control *control = table->context->control;
    descendants->scan++;
    if (is_listing_due(descendants))
        list_processes(descendants);
    mark_root(descendants, control->owner_pid, control->owner_start_time, RS_PROCESS_SAMPLED);
    for (size_t i = 0; i < table->live.count; i++) {
        const struct rs_agent_process *process = table->live.items[i];
        mark_root(descendants, process->pid, process->start_time, process->flags);
    }
    for (size_t i = 0; i < descendants->by_pid.capacity; i++) {
        struct rs_map_entry entry = descendants->by_pid.entries[i];
        if (entry.key && (pid_t)entry.key != control->owner_pid) {
            inherit(descendants, (pid_t)entry.key, entry.pointer, 0);
            follow_if_python(descendants, table, (pid_t)entry.key, entry.pointer);
        }
    }
}

void rs_descendants_free(struct rs_descendants *descendants)
{
    for (size_t i = 0; i < descendants->by_pid.capacity; i++)
        free(descendants->by_pid.entries[i].pointer);
    rs_map_free(&descendants->by_pid);
}
