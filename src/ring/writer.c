#include "ring/writer.h"

#include "base/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

/* How far one thread may run ahead of the agent: 1 GiB of spill file. */
#define SPILL_BUDGET_CHUNKS 32768
#define SPILL_RETRY_NS (20 * RS_MILLISECOND)

static const char cut_mark[] = "\xe2\x80\xa6[cut]";

static void start_chunk(struct rs_ring_writer *writer, uint64_t ticks)
{
    uint64_t sequence = ++writer->sequence;
    struct rs_chunk *chunk = &writer->ring->chunks[sequence % RS_RING_CHUNKS];
    /* Pairs with the fence in copy_from_slot(): whoever sees new contents also sees this. */
    chunk->sequence = 0;
    atomic_thread_fence(memory_order_release);
    chunk->committed_words = 0;
    chunk->base_ticks = ticks;
    chunk->first_span = writer->next_span;
    chunk->sequence = sequence;
    writer->ring->head = sequence;
    writer->chunk = chunk;
    writer->used_words = 0;
    writer->base_ticks = ticks;
}

static bool spill(struct rs_ring_writer *writer, uint64_t sequence)
{
    char path[PATH_MAX];
    const struct rs_chunk *chunk = &writer->ring->chunks[sequence % RS_RING_CHUNKS];
    if (!rs_file_size_is_allowed((sequence + 1) * RS_SPILL_STRIDE) ||
        !rs_path(path, RS_SPILL_FILE, writer->control->spool, writer->incarnation, writer->index))
        return false;
    /* Opened each time: a descriptor that we kept could be closed and reused by the program. */
    RS_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    writer->ring->has_spilled = true;
    return pwrite(fd, chunk, sizeof *chunk, (off_t)(sequence * RS_SPILL_STRIDE)) == sizeof *chunk;
}

static bool advance(struct rs_ring_writer *writer, uint64_t ticks)
{
    /* The page reads as zeros once another thread has left the recording. */
    if (writer->control->closed || !writer->control->spool[0])
        return false;
    uint64_t next = writer->sequence + 1;
    uint64_t unstored = next - RS_MAX(writer->ring->stored >> 16, 1);
    if (unstored >= RS_RING_CHUNKS) {
        if (writer->retry_ns && rs_now() < writer->retry_ns)
            return false;
        if (unstored > SPILL_BUDGET_CHUNKS || !spill(writer, next - RS_RING_CHUNKS)) {
            writer->retry_ns = rs_now() + SPILL_RETRY_NS;
            rs_control_wake(writer->control);
            return false;
        }
    }
    writer->retry_ns = 0;
    start_chunk(writer, ticks);
    if (unstored % RS_RING_CHUNKS == RS_RING_CHUNKS / 2)
        rs_control_wake(writer->control);
    return true;
}

struct field {
    struct rs_slice kept;
    size_t size;
};

static struct field fit(struct rs_slice bytes, size_t limit)
{
    if (bytes.size <= limit)
        return (struct field){bytes, bytes.size};
    size_t kept = limit - strlen(cut_mark);
    for (int i = 0; i < 3 && (bytes.data[kept] & 0xc0) == 0x80; i++)
        kept--;
    return (struct field){{bytes.data, kept}, kept + strlen(cut_mark)};
}

static _Atomic uint64_t *put_field(_Atomic uint64_t *out, struct field field)
{
    for (size_t at = 0; at < field.size; at += 8) {
        char bytes[8] = {0};
        if (at + 8 <= field.kept.size)
            memcpy(bytes, field.kept.data + at, 8);
        else
            for (size_t i = at; i < RS_MIN(at + 8, field.size); i++)
                bytes[i - at] =
                    *(i < field.kept.size ? &field.kept.data[i] : &cut_mark[i - field.kept.size]);
        uint64_t word;
        memcpy(&word, bytes, 8);
        atomic_store_explicit(out++, word, memory_order_relaxed);
    }
    return out;
}

bool rs_ring_write(struct rs_ring_writer *writer, const struct rs_event *event)
{
    struct field name = event->name_id ? (struct field){0} : fit(event->name, RS_MAX_NAME);
    struct field text = fit(event->text, RS_MAX_TEXT);
    size_t words = RS_LONG_WORDS + (name.size + 7) / 8 + (text.size + 7) / 8;
    bool fits = writer->used_words + words <= RS_CHUNK_WORDS;
    if ((!fits || (event->ticks - writer->base_ticks) >> 48) && !advance(writer, event->ticks))
        return false;

    uint64_t fixed[RS_LONG_WORDS] = {
        (uint64_t)text.size << 48 | (uint64_t)name.size << 32 | (uint64_t)event->name_id << 16 |
            (uint64_t)event->flags << 8 | (uint64_t)event->type << 2 | RS_FORM_LONG,
        event->ticks,
        event->span,
        event->number,
    };
    _Atomic uint64_t *out = &writer->chunk->words[writer->used_words];
    for (size_t i = 0; i < RS_LONG_WORDS; i++)
        atomic_store_explicit(out++, fixed[i], memory_order_relaxed);
    put_field(put_field(out, name), text);
    writer->used_words += words;
    /* Pairs with the acquire in copy_from_slot(). */
    atomic_store_explicit(&writer->chunk->committed_words, writer->used_words,
                          memory_order_release);
    return true;
}

static struct rs_ring *create_ring(const char *directory, uint64_t incarnation, uint32_t index)
{
    char path[PATH_MAX];
    if (!rs_path(path, RS_RING_FILE, directory, incarnation, index))
        return NULL;
    RS_AUTO_CLOSE int fd = rs_create_allocated(path, sizeof(struct rs_ring));
    struct rs_ring *ring = rs_map_shared(fd, sizeof *ring);
    if (fd >= 0 && !ring)
        unlink(path);
    return ring;
}

bool rs_ring_writer_open(struct rs_ring_writer *writer, const char *directory,
                         struct rs_control *control, struct rs_process_header *header,
                         uint32_t generation)
{
    uint32_t index = header->ring_count;
    if (index >= RS_MAX_RINGS)
        return false;
    struct rs_ring *ring = create_ring(directory, header->incarnation, index);
    if (!ring)
        ring = create_ring(control->spool, header->incarnation, index);
    if (!ring)
        return false;
    *writer = (struct rs_ring_writer){
        .next_span = (uint64_t)generation << RS_SPAN_GENERATION_SHIFT |
                     (uint64_t)index << RS_SPAN_RING_SHIFT | 1,
        .ring = ring,
        .control = control,
        .incarnation = header->incarnation,
        .index = index,
    };
    start_chunk(writer, rs_ticks(control->use_counter));
    header->ring_count = index + 1;
    return true;
}

void rs_ring_writer_close(struct rs_ring_writer *writer)
{
    munmap(writer->ring, sizeof *writer->ring);
}
