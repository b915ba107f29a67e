/* Writes open spans as rows: for good when they end, and provisionally until then. */
#pragma once

#include "agent/spans.h"

/* The span's last row. Frees its attributes. */
void rs_span_write_last(struct rs_spans *spans, struct rs_open_span *span, uint64_t time,
                        uint32_t flags);

/* So that the segment shows open spans whatever happens to the agent. */
void rs_spans_state_open(struct rs_spans *spans, uint64_t time);
void rs_spans_write_unfinished(struct rs_spans *spans, uint64_t time);
void rs_spans_carry_to_new_segment(struct rs_spans *spans);
