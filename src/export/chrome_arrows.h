/* Draws the task graph's arrows as flow events, between those spans that were exported. */
#pragma once

#include "export/chrome_events.h"
#include "model/task_graph.h"

struct rs_arrow_end;

/* Zeroed: empty. */
struct rs_chrome_arrows {
    /* From a span to its position in `ends`, from 1. */
    struct rs_span_map positions;
    RS_VECTOR(struct rs_arrow_end) ends;
};

void rs_chrome_arrows_prepare(struct rs_chrome_arrows *arrows, const struct rs_task_graph *graph);
void rs_chrome_arrows_see(struct rs_chrome_arrows *arrows, const struct rs_span *span);
/* Writes them, and frees `arrows`. */
void rs_chrome_arrows_finish(struct rs_chrome_arrows *arrows, const struct rs_task_graph *graph,
                             struct rs_chrome_writer *writer);
