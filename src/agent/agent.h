/* The agent's loop: sample, drain, store, until the recording ends. */
#pragma once

#include "base/error.h"

/* Serves the control page in `directory`, and removes the directory at the end. */
bool rs_agent_run(const char *directory, struct rs_error *error);
