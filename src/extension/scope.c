#include "extension/scope.h"

struct rs_plain_context rs_plain_context;

/* Its value is the bytes of a `struct lineage`. */
static PyObject *current_span;
static PyObject *task_variable, *task_spans;
static PyObject *asyncio_name, *running_loop_getter;

struct lineage {
    uint64_t parent, task;
};

bool rs_scope_initialise(void)
{
    current_span = PyContextVar_New("rayscope_span", NULL);
    asyncio_name = PyUnicode_InternFromString("_asyncio");
    return current_span && asyncio_name;
}

void rs_scope_follow_tasks(PyObject *variable, PyObject *spans)
{
    Py_XSETREF(task_variable, Py_NewRef(variable));
    Py_XSETREF(task_spans, Py_NewRef(spans));
    rs_plain_context.generation = 0;
}

/* From `threading`'s own table. Its functions would run Python, and register foreign threads. */
static void name_thread(const PyThreadState *thread)
{
    PyObject *threading = PyDict_GetItemString(PyImport_GetModuleDict(), "threading");
    RS_AUTO_OBJECT PyObject *active =
        threading ? PyObject_GetAttrString(threading, "_active") : NULL;
    RS_AUTO_OBJECT PyObject *key = active ? PyLong_FromUnsignedLong(thread->thread_id) : NULL;
    RS_AUTO_OBJECT PyObject *object = key ? PyObject_GetItem(active, key) : NULL;
    RS_AUTO_OBJECT PyObject *name = object ? PyObject_GetAttrString(object, "_name") : NULL;
    RS_AUTO_OBJECT PyObject *holder = NULL;
    if (name && PyUnicode_Check(name))
        rayscope_internal_name_thread(rs_utf8_of(name, &holder));
    PyErr_Clear();
}

static bool loop_is_running(void)
{
    if (!running_loop_getter) {
        PyObject *asyncio = PyDict_GetItem(PyImport_GetModuleDict(), asyncio_name);
        running_loop_getter = asyncio ? PyObject_GetAttrString(asyncio, "_get_running_loop") : NULL;
    }
    RS_AUTO_OBJECT PyObject *loop =
        running_loop_getter ? PyObject_CallNoArgs(running_loop_getter) : NULL;
    return loop && loop != Py_None;
}

/* False if the context names no parent. */
static bool find_lineage(struct lineage *lineage_ret)
{
    RS_AUTO_OBJECT PyObject *value = NULL;
    PyContextVar_Get(current_span, NULL, &value);
    if (value && PyBytes_Check(value) && PyBytes_GET_SIZE(value) == sizeof *lineage_ret) {
        memcpy(lineage_ret, PyBytes_AS_STRING(value), sizeof *lineage_ret);
        return true;
    }
    RS_AUTO_OBJECT PyObject *task = NULL;
    if (task_variable)
        PyContextVar_Get(task_variable, NULL, &task);
    PyObject *span = task && task != Py_None ? PyDict_GetItem(task_spans, task) : NULL;
    if (span)
        lineage_ret->parent = lineage_ret->task = PyLong_AsUnsignedLongLongMask(span);
    return span != NULL;
}

struct rs_scope rs_scope_begin_with(PyObject *name, uint8_t flags)
{
    static _Thread_local uint32_t named_generation;
    const PyThreadState *thread = PyThreadState_Get();
    uint32_t generation = rs_recorder_generation();
    if (!generation)
        return (struct rs_scope){0};
    if (named_generation != generation)
        name_thread(thread);
    named_generation = generation;

    struct lineage lineage = {0};
    bool is_task = flags & RS_BEGIN_TASK;
    bool in_context = !is_task && (find_lineage(&lineage) || loop_is_running());
    PyErr_Clear();
    if (!in_context && !is_task)
        rs_plain_context = (struct rs_plain_context){thread->id, thread->context_ver, generation};
    if (in_context)
        flags |= RS_BEGIN_ASYNC;
    struct rs_scope scope = {0};
    scope.span =
        rayscope_internal_begin_with(rs_name_of(name), flags, lineage.parent, lineage.task);
    if (in_context && scope.span && !(flags & RS_BEGIN_POINT)) {
        lineage.parent = scope.span;
        RS_AUTO_OBJECT PyObject *value =
            PyBytes_FromStringAndSize((const char *)&lineage, sizeof lineage);
        scope.token = value ? PyContextVar_Set(current_span, value) : NULL;
        PyErr_Clear();
    }
    return scope;
}

void rs_scope_restore(PyObject *token)
{
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    /* Fails, harmlessly, for a span that ends in another context than it began in. */
    PyContextVar_Reset(current_span, token);
    Py_DECREF(token);
    PyErr_Restore(type, value, traceback);
}
