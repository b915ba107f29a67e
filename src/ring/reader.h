/* The agent's end of a ring. The writer is untrusted: events are parsed from a private copy. */
#pragma once

#include "ring/layout.h"

struct rs_ring_reader;

/* Starts after what an earlier agent stored. NULL if the ring is in neither directory.
 * `spool` must outlive the reader. */
struct rs_ring_reader *rs_ring_reader_create(const char *directory, const char *spool,
                                             uint64_t incarnation, uint32_t index);
void rs_ring_reader_destroy(struct rs_ring_reader *reader);

/* The next event, or NULL if there is none yet. It stays the next, and valid, until it is
 * consumed. Span ids come without their generation. */
const struct rs_event *rs_ring_peek(struct rs_ring_reader *reader);
/* Returns the span's id if the event was a begin. */
uint64_t rs_ring_consume(struct rs_ring_reader *reader);

/* Tells the writer that all consumed events are stored, so that it may reuse their space. */
void rs_ring_acknowledge(struct rs_ring_reader *reader);

/* How many chunks were unreadable since the last call. */
uint64_t rs_ring_take_damage(struct rs_ring_reader *reader);

/* An interned name, in the process's own memory. Empty if the id is wrong. */
struct rs_slice rs_ring_name(const struct rs_process_header *header, uint32_t id);
