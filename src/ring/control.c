#include "ring/control.h"

#include "base/files.h"
#include "ring/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static void futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t deadline_ns)
{
    struct timespec deadline = rs_timespec(deadline_ns);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, seen, &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

static void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

struct rs_control *rs_control_open(const char *directory)
{
    char path[PATH_MAX];
    struct stat status;
    if (!rs_path(path, RS_CONTROL_FILE, directory))
        return NULL;
    RS_AUTO_CLOSE int fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0)
        return NULL;
    /* The page names the places that we write to, so it must not be another user's. */
    if (status.st_uid != geteuid()) {
        errno = EACCES;
        return NULL;
    }
    struct rs_control *control = rs_map_shared(fd, sizeof *control);
    if (control && control->version != RS_RING_VERSION) {
        rs_control_close(control);
        errno = EPROTO;
        return NULL;
    }
    return control;
}

void rs_control_close(struct rs_control *control)
{
    if (control)
        munmap(control, sizeof *control);
}

void rs_control_wake(struct rs_control *control)
{
    control->wake_count++;
    futex_wake(&control->wake_count);
}

void rs_control_wait(struct rs_control *control, uint32_t seen, uint64_t deadline_ns)
{
    futex_wait(&control->wake_count, seen, deadline_ns);
}

bool rs_control_flush(struct rs_control *control, uint64_t timeout_ns)
{
    uint64_t deadline = rs_now() + timeout_ns;
    uint32_t request = ++control->flush_requested;
    rs_control_wake(control);
    for (;;) {
        uint32_t done = control->flush_done;
        if ((int32_t)(done - request) >= 0)
            return control->store_errno == 0;
        uint64_t now = rs_now();
        if (now >= deadline || control->closed)
            return false;
        futex_wait(&control->flush_done, done, RS_MIN(deadline, now + 100 * RS_MILLISECOND));
    }
}

void rs_control_flushed(struct rs_control *control, uint32_t request)
{
    control->flush_done = request;
    futex_wake(&control->flush_done);
}
