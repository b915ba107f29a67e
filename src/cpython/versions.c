#include "cpython/versions.h"

#include "base/memory.h"

static const struct rs_python_layout layouts[] = {
    {
        .minor = 11,
        .runtime_main_interpreter = 48,
        .runtime_gil = 360,
        .gil_last_holder = 8,
        .gil_locked = 16,
        .interpreter_threads = 16,
        .thread_next = 8,
        .thread_interpreter = 16,
        .thread_cframe = 56,
        .thread_native_id = 160,
        .cframe_frame = 8,
        .cframe_previous = 16,
        .frame_code = 32,
        .frame_globals = 8,
        .frame_previous = 48,
        .frame_instruction = 56,
        .frame_owner = 69,
        .frame_is_entry = 68,
        .code_file = 112,
        .code_name = 128,
        .code_line_table = 136,
        .code_first_line = 72,
        .code_instructions = 184,
        .string_length = 16,
        .string_state = 32,
        .string_ascii_data = 48,
        .string_wide_data = 72,
        .bytes_data = 32,
    },
    {
        .minor = 12,
        .runtime_main_interpreter = 48,
        .interpreter_gil = 384,
        .gil_last_holder = 8,
        .gil_locked = 16,
        .interpreter_threads = 72,
        .thread_next = 8,
        .thread_interpreter = 16,
        .thread_cframe = 56,
        .thread_native_id = 144,
        .cframe_frame = 0,
        .cframe_previous = 8,
        .frame_code = 0,
        .frame_globals = 24,
        .frame_previous = 8,
        .frame_instruction = 56,
        .frame_owner = 70,
        .code_file = 112,
        .code_name = 128,
        .code_line_table = 136,
        .code_first_line = 68,
        .code_instructions = 192,
        .string_length = 16,
        .string_state = 32,
        .string_ascii_data = 40,
        .string_wide_data = 56,
        .bytes_data = 32,
    },
};

const struct rs_python_layout *rs_python_layout_for(uint64_t version)
{
    bool final_release = (version & 0xf0) == 0xf0;
    for (size_t i = 0; final_release && i < RS_COUNT_OF(layouts); i++)
        if (version >> 16 == (0x300U | layouts[i].minor))
            return &layouts[i];
    return NULL;
}
