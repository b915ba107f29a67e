/* Makes this process known to the agent: its header file, and the lock that says it is alive. */
#pragma once

#include "ring/control.h"
#include "ring/layout.h"

#include <sys/types.h>

/* Zeroed: not registered. */
struct rs_registration {
    struct rs_process_header *header;
    int fd;
    dev_t device;
    ino_t inode;
};

/* In `directory`, or in the spool if that is full. */
bool rs_registration_create(struct rs_registration *registration, const char *directory,
                            struct rs_control *control, uint32_t flags, pid_t parent_pid);
void rs_registration_release(struct rs_registration *registration);
