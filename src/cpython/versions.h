/* Where each CPython version keeps what the stack reader needs: byte offsets on 64-bit Linux. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rs_python_layout {
    uint8_t minor;
    uint16_t runtime_main_interpreter;
    /* The GIL is either inside the runtime, or pointed to by the interpreter. The other is 0. */
    uint16_t runtime_gil, interpreter_gil;
    uint16_t gil_last_holder, gil_locked;
    uint16_t interpreter_threads;
    uint16_t thread_next, thread_interpreter, thread_cframe, thread_native_id;
    uint16_t cframe_frame, cframe_previous;
    uint16_t frame_code, frame_globals, frame_previous, frame_instruction, frame_owner;
    /* A call from C is marked either by this flag of its frame, or (0) by a shim frame. */
    uint16_t frame_is_entry;
    uint16_t code_file, code_name, code_line_table, code_first_line, code_instructions;
    uint16_t string_length, string_state, string_ascii_data, string_wide_data;
    uint16_t bytes_data;
};

/* The same in every version so far. */
enum { RS_PYTHON_OBJECT_TYPE = 8, RS_PYTHON_OBJECT_SIZE = 16 };
enum { RS_OWNED_BY_GENERATOR = 1, RS_OWNED_BY_C_STACK = 3 };

/* For a PY_VERSION_HEX. NULL if we cannot read that version. */
const struct rs_python_layout *rs_python_layout_for(uint64_t version);

#define RS_PYTHON_VERSIONS "3.11 and 3.12"
