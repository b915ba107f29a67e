#include "extension/traced.h"

#include "extension/attributes.h"
#include "extension/scope.h"

struct traced {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *function, *name;
    /* A Python function that does the same. cloudpickle sends its code in our place. */
    PyObject *twin;
    PyObject *dict, *weak_references;
};

static void record_failure(uint64_t span)
{
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (type && value)
        rs_record_exception(span, type, value, traceback ? traceback : Py_None);
    PyErr_Restore(type, value, traceback);
}

static PyObject *traced_call(PyObject *self, PyObject *const *arguments, size_t count,
                             PyObject *keywords)
{
    const struct traced *traced = (const struct traced *)self;
    struct rs_scope scope = {0};
    if (rs_recorder_generation())
        scope = rs_scope_begin(traced->name);
    PyObject *result = PyObject_Vectorcall(traced->function, arguments, count, keywords);
    if (!result && scope.span)
        record_failure(scope.span);
    rs_scope_end(scope);
    return result;
}

static PyObject *traced_bind(PyObject *self, PyObject *instance, PyObject *type)
{
    (void)type;
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* What we lack, such as __code__, is the twin's. */
static PyObject *traced_get_attribute(PyObject *self, PyObject *name)
{
    PyObject *value = PyObject_GenericGetAttr(self, name);
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return value;
    PyErr_Clear();
    return PyObject_GetAttr(((struct traced *)self)->twin, name);
}

static int traced_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((struct traced *)self)->function);
    Py_VISIT(((struct traced *)self)->twin);
    Py_VISIT(((struct traced *)self)->dict);
    return 0;
}

static void traced_destroy(PyObject *self)
{
    struct traced *traced = (struct traced *)self;
    PyObject_GC_UnTrack(self);
    if (traced->weak_references)
        PyObject_ClearWeakRefs(self);
    Py_XDECREF(traced->function);
    Py_XDECREF(traced->name);
    Py_XDECREF(traced->twin);
    Py_XDECREF(traced->dict);
    PyObject_GC_Del(self);
}

static PyObject *traced_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<traced %R>", ((struct traced *)self)->function);
}

/* By name, as functions are. */
static PyObject *traced_reduce(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyObject_GetAttrString(self, "__qualname__");
}

/* Ray, pydantic and others treat only functions as functions, and isinstance() asks this. */
static PyObject *traced_class(PyObject *self, void *unused)
{
    (void)self;
    (void)unused;
    return Py_NewRef(&PyFunction_Type);
}

static PyMethodDef traced_methods[] = {{"__reduce__", traced_reduce, METH_NOARGS, NULL}, {0}};

static PyGetSetDef traced_properties[] = {
    {.name = "__class__", .get = traced_class},
    {.name = "__dict__", .get = PyObject_GenericGetDict, .set = PyObject_GenericSetDict},
    {0},
};

static PyTypeObject traced_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "rayscope._recorder.Traced",
    .tp_basicsize = sizeof(struct traced),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_dealloc = traced_destroy,
    .tp_traverse = traced_traverse,
    .tp_vectorcall_offset = offsetof(struct traced, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = traced_bind,
    .tp_getattro = traced_get_attribute,
    .tp_repr = traced_repr,
    .tp_dictoffset = offsetof(struct traced, dict),
    .tp_weaklistoffset = offsetof(struct traced, weak_references),
    .tp_methods = traced_methods,
    .tp_getset = traced_properties,
};

static PyObject *module_traced(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *function;
    PyObject *name;
    PyObject *twin;
    if (!PyArg_ParseTuple(arguments, "OUO", &function, &name, &twin))
        return NULL;
    struct traced *traced = (struct traced *)PyType_GenericAlloc(&traced_type, 0);
    if (traced) {
        traced->call = traced_call;
        traced->function = Py_NewRef(function);
        traced->name = Py_NewRef(name);
        traced->twin = Py_NewRef(twin);
    }
    return (PyObject *)traced;
}

bool rs_traced_add_to_module(PyObject *module)
{
    static PyMethodDef functions[] = {{"traced", module_traced, METH_VARARGS, NULL}, {0}};
    return PyType_Ready(&traced_type) == 0 && PyModule_AddFunctions(module, functions) == 0;
}
