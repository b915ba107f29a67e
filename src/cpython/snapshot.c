#include "cpython/snapshot.h"

#include "base/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

/* A page stays in the plan for this many walks that did not need it. */
#define MAX_IDLE_ROUNDS 1

static struct iovec remote_page(uint64_t address)
{
    return (struct iovec){(void *)address, RS_SNAPSHOT_PAGE};
}

void rs_snapshot_begin(struct rs_snapshot *snapshot, pid_t pid, const struct rs_read_plan *plan)
{
    struct iovec remote[RS_PLAN_PAGES];
    for (size_t i = 0; i < plan->count; i++) {
        remote[i] = remote_page(plan->pages[i]);
        snapshot->pages[i] = plan->pages[i];
        snapshot->idle_rounds[i] = (uint8_t)(plan->idle_rounds[i] + 1);
    }
    struct iovec local = {snapshot->bytes, plan->count * RS_SNAPSHOT_PAGE};
    /* The call stops at a page that is gone. Those after it are fetched when they are needed. */
    ssize_t size = plan->count ? process_vm_readv(pid, &local, 1, remote, plan->count, 0) : 0;
    snapshot->pid = pid;
    snapshot->failure = 0;
    snapshot->passing = false;
    snapshot->count = size > 0 ? (size_t)size / RS_SNAPSHOT_PAGE : 0;
    snapshot->latest = 0;
}

void rs_snapshot_end(const struct rs_snapshot *snapshot, struct rs_read_plan *plan)
{
    plan->count = 0;
    for (size_t i = 0; i < snapshot->count && plan->count < RS_PLAN_PAGES; i++) {
        if (snapshot->idle_rounds[i] <= MAX_IDLE_ROUNDS) {
            plan->pages[plan->count] = snapshot->pages[i];
            plan->idle_rounds[plan->count++] = snapshot->idle_rounds[i];
        }
    }
}

static const char *find_page(struct rs_snapshot *snapshot, uint64_t page)
{
    size_t slot = snapshot->latest;
    if (slot >= snapshot->count || snapshot->pages[slot] != page)
        for (slot = 0; slot < snapshot->count && snapshot->pages[slot] != page;)
            slot++;
    if (slot == snapshot->count) {
        slot = RS_MIN(slot, RS_SNAPSHOT_PAGES - 1);
        struct iovec local = {snapshot->bytes[slot], RS_SNAPSHOT_PAGE};
        struct iovec remote = remote_page(page);
        ssize_t size = process_vm_readv(snapshot->pid, &local, 1, &remote, 1, 0);
        if (size != RS_SNAPSHOT_PAGE) {
            snapshot->failure = size < 0 ? errno : EFAULT;
            return NULL;
        }
        snapshot->pages[slot] = page;
        snapshot->idle_rounds[slot] = MAX_IDLE_ROUNDS + 1;
        snapshot->count = slot + 1;
    }
    if (!snapshot->passing)
        snapshot->idle_rounds[slot] = 0;
    snapshot->latest = slot;
    return snapshot->bytes[slot];
}

void rs_snapshot_read(struct rs_snapshot *snapshot, uint64_t address, void *out, size_t size)
{
    for (char *next = out; size;) {
        size_t offset = address % RS_SNAPSHOT_PAGE;
        size_t part = RS_MIN(size, RS_SNAPSHOT_PAGE - offset);
        const char *page = snapshot->failure ? NULL : find_page(snapshot, address - offset);
        if (!page) {
            memset(next, 0, size);
            return;
        }
        memcpy(next, page + offset, part);
        next += part;
        address += part;
        size -= part;
    }
}
