/* The writing end of a ring. One thread at a time owns a writer. It never waits for the agent. */
#pragma once

#include "ring/control.h"
#include "ring/layout.h"

/* The end of each chunk is kept for the ends of spans, for when no further chunk can be had. */
#define RS_USUAL_WORDS (RS_CHUNK_WORDS - 32 * RS_LONG_WORDS)

struct rs_ring_writer {
    struct rs_chunk *chunk;
    uint64_t used_words;
    uint64_t base_ticks;
    uint64_t next_span;
    uint64_t sequence;
    /* After a failed spill, events are dropped without another try until then. */
    uint64_t retry_ns;
    /* After the ring failed to grow, it does not try again until then. */
    uint64_t grow_ns;
    uint32_t slot_count;
    char *path;
    struct rs_ring *ring;
    struct rs_control *control;
    uint64_t incarnation;
    uint32_t index;
};

/* Creates the process's next ring, in `directory` or else in the spool. One call at a time. */
bool rs_ring_writer_open(struct rs_ring_writer *writer, const char *directory,
                         struct rs_control *control, struct rs_process_header *header,
                         uint32_t generation);
void rs_ring_writer_close(struct rs_ring_writer *writer);

/* False if the event does not fit the current chunk: then write it with rs_ring_write(). */
static inline bool rs_ring_write_short(struct rs_ring_writer *writer, enum rs_event_form form,
                                       uint64_t operand, uint64_t ticks)
{
    uint64_t offset = ticks - writer->base_ticks;
    uint64_t used = writer->used_words;
    if (RS_UNLIKELY(used >= RS_USUAL_WORDS || offset >> 48))
        return false;
    struct rs_chunk *chunk = writer->chunk;
    writer->used_words = used + 1;
    atomic_store_explicit(&chunk->words[used], offset << 16 | operand << 2 | form,
                          memory_order_relaxed);
    /* Pairs with the acquire in copy_from_slot(). The event is safe from this store on. */
    atomic_store_explicit(&chunk->committed_words, used + 1, memory_order_release);
    return true;
}

/* Cuts a name or text that is over its limit, and marks the cut. False if there was no room, in
 * the ring or on disk. After a begin the caller takes `next_span++` as the span's id. */
bool rs_ring_write(struct rs_ring_writer *writer, const struct rs_event *event);
