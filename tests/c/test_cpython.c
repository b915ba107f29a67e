/* The stack reader, on an imitation of an interpreter in our own memory. The Python tests run it
 * against real ones. */
#include "support.h"

#include "cpython/stacks.h"

enum { RUNTIME, INTERPRETER, GIL, THREAD, CFRAME, SHIM, CALLER, LEAF, CODE, NAME, LINES, OBJECTS };
enum { TID = 42, CODE_TYPE = 0x7770, FIRST_LINE = 10 };

static uint64_t memory[OBJECTS][64];
static struct rs_snapshot snapshot;

static uint64_t at(int object)
{
    return (uint64_t)(uintptr_t)memory[object];
}

static void put(int object, size_t offset, uint64_t value, size_t size)
{
    memcpy((char *)memory[object] + offset, &value, size);
}

static struct rs_python imitate(void)
{
    const struct rs_python_layout *layout = rs_python_layout_for(0x030c00f0);
    memset(memory, 0, sizeof memory);
    put(RUNTIME, layout->runtime_main_interpreter, at(INTERPRETER), 8);
    put(INTERPRETER, layout->interpreter_gil, at(GIL), 8);
    put(INTERPRETER, layout->interpreter_threads, at(THREAD), 8);
    put(THREAD, layout->thread_interpreter, at(INTERPRETER), 8);
    put(THREAD, layout->thread_native_id, TID, 8);
    put(THREAD, layout->thread_cframe, at(CFRAME), 8);
    put(CFRAME, layout->cframe_frame, at(LEAF), 8);
    put(SHIM, layout->frame_owner, RS_OWNED_BY_C_STACK, 1);
    for (int frame = CALLER; frame <= LEAF; frame++) {
        put(frame, layout->frame_previous, at(frame - 1), 8);
        put(frame, layout->frame_code, at(CODE), 8);
        put(frame, layout->frame_instruction,
            at(CODE) + layout->code_instructions + (frame == LEAF ? 4 : 0), 8);
    }
    put(CODE, RS_PYTHON_OBJECT_TYPE, CODE_TYPE, 8);
    put(CODE, RS_PYTHON_OBJECT_SIZE, 3, 8);
    put(CODE, layout->code_name, at(NAME), 8);
    put(CODE, layout->code_file, at(NAME), 8);
    put(CODE, layout->code_line_table, at(LINES), 8);
    put(CODE, layout->code_first_line, FIRST_LINE, 4);
    /* One compact ASCII character. */
    put(NAME, layout->string_length, 1, 8);
    put(NAME, layout->string_state, 0x64, 1);
    put(NAME, layout->string_ascii_data, 'f', 1);
    /* Two instructions one line down, then one that is three lines up. */
    put(LINES, RS_PYTHON_OBJECT_SIZE, 5, 8);
    put(LINES, layout->bytes_data, 0x07e80000d9, 5);
    return (struct rs_python){
        .pid = getpid(),
        .runtime = at(RUNTIME),
        .snapshot = &snapshot,
        .codes = {.layout = layout, .code_type = CODE_TYPE},
    };
}

static enum rs_stack_result read_stack(struct rs_python *python, uint32_t lines_ret[2])
{
    struct rs_python_thread thread = {.id = {at(THREAD), TID}};
    rs_python_list_threads(python);
    enum rs_stack_result result = rs_python_read_stack(python, &thread);
    assert_true(thread.frames.count <= RS_MAX_PYTHON_DEPTH);
    for (size_t i = 0; i < RS_MIN(thread.frames.count, 2); i++)
        lines_ret[i] = thread.frames.items[i].line;
    free(thread.frames.items);
    rs_python_free(python);
    return result;
}

static void a_sound_stack_is_read_with_its_lines(void **state)
{
    (void)state;
    uint32_t lines[2] = {0};
    struct rs_python python = imitate();
    assert_int_equal(read_stack(&python, lines), RS_STACK_READ);
    assert_int_equal(lines[0], FIRST_LINE + 1);
    assert_int_equal(lines[1], FIRST_LINE - 2);
}

static void a_stack_that_does_not_add_up_is_rejected(void **state)
{
    (void)state;
    const struct rs_python_layout *layout = imitate().codes.layout;
    const uint64_t faults[][3] = {
        {CALLER, layout->frame_previous, at(LEAF)}, {CALLER, layout->frame_previous, 0},
        {SHIM, layout->frame_previous, at(SHIM)},   {LEAF, layout->frame_previous, 8},
        {LEAF, layout->frame_code, at(NAME)},       {LEAF, layout->frame_instruction, at(NAME)},
    };
    for (size_t i = 0; i < RS_COUNT_OF(faults); i++) {
        uint32_t lines[2];
        struct rs_python python = imitate();
        put((int)faults[i][0], faults[i][1], faults[i][2], 8);
        assert_int_equal(read_stack(&python, lines), RS_STACK_TORN);
    }
}

static void any_memory_is_read_to_an_end(void **state)
{
    (void)state;
    int rejected = 0;
    for (int round = 0; round < 2000; round++) {
        uint32_t lines[2];
        struct rs_python python = imitate();
        for (int i = 0; i < 10; i++) {
            uint64_t noise = random_below(1 << 30) << random_below(40);
            memory[random_below(OBJECTS)][random_below(20)] =
                random_below(2) ? at((int)random_below(OBJECTS)) : noise;
        }
        rejected += read_stack(&python, lines) != RS_STACK_READ;
    }
    assert_in_range(rejected, 100, 1900);
}

static void only_known_releases_have_a_layout(void **state)
{
    (void)state;
    assert_non_null(rs_python_layout_for(0x030b07f0));
    assert_null(rs_python_layout_for(0x030c00a1));
    assert_null(rs_python_layout_for(0x036300f0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_stack_is_read_with_its_lines),
        cmocka_unit_test(a_stack_that_does_not_add_up_is_rejected),
        cmocka_unit_test(any_memory_is_read_to_an_end),
        cmocka_unit_test(only_known_releases_have_a_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
