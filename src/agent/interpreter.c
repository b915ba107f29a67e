#include "agent/interpreter.h"

#include "base/files.h"
#include "symbols/exported.h"

#include <errno.h>
#include <stdio.h>

enum { RUNTIME, CODE_TYPE, VERSION, SYMBOL_COUNT };

/* The program comes first: where it has its own copy of a library's variable, that one counts. */
static int find_symbols(pid_t pid, struct rs_wanted_symbol *symbols)
{
    char program_link[PATH_MAX];
    char program[PATH_MAX] = "";
    char path[PATH_MAX];
    rs_path(program_link, "/proc/%d/exe", pid);
    rs_path(path, "/proc/%d/maps", pid);
    FILE *maps = readlink(program_link, program, sizeof program - 1) > 0 ? fopen(path, "re") : NULL;
    if (!maps)
        return errno;
    for (char line[PATH_MAX + 128]; fgets(line, sizeof line, maps);) {
        /* start-end permissions offset device inode path */
        line[strcspn(line, "\n")] = '\0';
        const char *file = strchr(line, '/');
        const char *permissions = strchr(line, ' ');
        if (!file || !permissions || strtoull(permissions + 5, NULL, 16) != 0)
            continue;
        uint64_t start = strtoull(line, NULL, 16);
        if (strcmp(file, program) == 0)
            rs_find_exported(program_link, start, symbols, SYMBOL_COUNT);
        else if (rs_starts_with(strrchr(file, '/'), "/libpython") &&
                 rs_path(path, "/proc/%d/root%s", pid, file))
            rs_find_exported(path, start, symbols, SYMBOL_COUNT);
        if (symbols[RUNTIME].address && symbols[CODE_TYPE].address && symbols[VERSION].address)
            break;
    }
    fclose(maps);
    return 0;
}

void rs_explain_denial(int cause, struct rs_error *error)
{
    rs_error_set(error,
                 "the agent may not read the process's memory (%s); allow process_vm_readv, as "
                 "with the SYS_PTRACE capability in a container",
                 strerror(cause));
}

enum rs_interpreter_result rs_interpreter_find(pid_t pid, struct rs_snapshot *snapshot,
                                               struct rs_python *python_ret, uint64_t *version_ret,
                                               struct rs_error *error)
{
    struct rs_wanted_symbol symbols[SYMBOL_COUNT] = {
        [RUNTIME] = {"_PyRuntime", 0},
        [CODE_TYPE] = {"PyCode_Type", 0},
        [VERSION] = {"Py_Version", 0},
    };
    if (find_symbols(pid, symbols) != 0 || !symbols[CODE_TYPE].address)
        return RS_INTERPRETER_ABSENT;
    if (!symbols[VERSION].address || !symbols[RUNTIME].address) {
        rs_error_set(error, "Python 3.10 and older cannot be sampled, only " RS_PYTHON_VERSIONS);
        return RS_INTERPRETER_UNREADABLE;
    }
    rs_snapshot_begin(snapshot, pid, &(struct rs_read_plan){0});
    uint64_t version = rs_snapshot_word(snapshot, symbols[VERSION].address);
    if (snapshot->failure == ESRCH || snapshot->failure == EFAULT)
        return RS_INTERPRETER_ABSENT;
    if (snapshot->failure) {
        rs_explain_denial(snapshot->failure, error);
        return RS_INTERPRETER_UNREADABLE;
    }
    const struct rs_python_layout *layout = rs_python_layout_for(version);
    if (!layout) {
        rs_error_set(error, "Python %u.%u cannot be sampled, only releases of " RS_PYTHON_VERSIONS,
                     (unsigned)(version >> 24), (unsigned)(version >> 16 & 0xff));
        return RS_INTERPRETER_UNREADABLE;
    }
    *version_ret = version;
    *python_ret = (struct rs_python){
        .pid = pid,
        .runtime = symbols[RUNTIME].address,
        .snapshot = snapshot,
        .codes = {.layout = layout, .code_type = symbols[CODE_TYPE].address},
    };
    return RS_INTERPRETER_FOUND;
}
