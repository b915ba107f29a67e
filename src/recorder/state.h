/* The recorder's life cycle, as its event functions see it: the process's registration, its names,
 * and the ring of each thread. */
#pragma once

#include "recorder/recorder.h"
#include "ring/writer.h"

struct rs_thread {
    struct rs_ring_writer writer;
    uint32_t generation;
    bool use_counter;
    /* The ring has yet to be told which thread writes to it. */
    bool unannounced;
    bool in_use;
    struct rs_thread *next;
};

/* Initial-exec: the general model would cost a call on each event. */
extern _Thread_local struct rs_thread *rs_this_thread __attribute__((tls_model("initial-exec")));

/* Registers the process and gives the thread a ring, if that is still to do. NULL if it cannot. */
struct rs_thread *rs_thread_acquire(void);

/* The name's id, or 0 if the process has used up its room for names. */
uint16_t rs_name_intern(struct rs_name *name);

/* Counts an event that found no room, or leaves the recording if it has ended. */
void rs_note_drop(enum rs_drop_kind kind);
