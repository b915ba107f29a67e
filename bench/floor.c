/* The floor for a Python span: a C context manager that does nothing, with ordinary methods. */
#include <Python.h>

static PyObject *the_one;

static PyObject *enter(PyObject *self, PyObject *unused)
{
    (void)unused;
    return Py_NewRef(self);
}

static PyObject *leave(PyObject *self, PyObject *const *arguments, Py_ssize_t count)
{
    (void)self;
    (void)arguments;
    (void)count;
    Py_RETURN_NONE;
}

static PyObject *empty(PyObject *module, PyObject *name)
{
    (void)module;
    (void)name;
    return Py_NewRef(the_one);
}

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL, NULL},
    {0},
};

static PyTypeObject type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "floor.Empty",
    .tp_basicsize = sizeof(PyObject),
    .tp_methods = methods,
};

static PyMethodDef functions[] = {{"empty", empty, METH_O, NULL}, {0}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "floor", NULL, -1, functions};

PyMODINIT_FUNC PyInit_floor(void);

PyMODINIT_FUNC PyInit_floor(void)
{
    if (PyType_Ready(&type) != 0 || !(the_one = PyObject_New(PyObject, &type)))
        return NULL;
    return PyModule_Create(&definition);
}
