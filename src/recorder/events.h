/* This copy's event functions. recorder.h says what they do. */
#pragma once

#include "recorder/recorder.h"

uint64_t rs_begin(struct rs_name *name);
uint64_t rs_begin_text(const char *name);
uint64_t rs_begin_text_with(const char *name, uint8_t flags);
void rs_end(uint64_t span);
uint64_t rs_write_event(struct rs_event *event, struct rs_name *name);
void rs_set_lineage_finder(rs_lineage_finder *finder);

/* Reads no further than it takes to know that the text is over `limit`. */
static inline struct rs_slice rs_bounded_text(const char *text, size_t limit)
{
    return text ? (struct rs_slice){text, strnlen(text, limit + 1)} : (struct rs_slice){"", 0};
}
