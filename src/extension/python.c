#include "extension/python.h"

bool rs_swallow_exception(void)
{
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return true;
}

static bool parse_keyword(const struct rs_signature *signature, PyObject *keyword, PyObject *value,
                          PyObject **values)
{
    for (size_t i = 0; signature->names[i]; i++) {
        if (!values[i] && PyUnicode_CompareWithASCIIString(keyword, signature->names[i]) == 0) {
            values[i] = value;
            return true;
        }
    }
    PyErr_Format(PyExc_TypeError, "%s() got an unexpected or repeated argument %R",
                 signature->function, keyword);
    return false;
}

bool rs_parse_arguments(const struct rs_signature *signature, PyObject *const *arguments,
                        Py_ssize_t count, PyObject *keywords, PyObject **values_ret)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!signature->names[i]) {
            PyErr_Format(PyExc_TypeError, "%s() takes at most %zd arguments (%zd given)",
                         signature->function, i, count);
            return false;
        }
        values_ret[i] = arguments[i];
    }
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++)
        if (!parse_keyword(signature, PyTuple_GET_ITEM(keywords, i), arguments[count + i],
                           values_ret))
            return false;
    for (Py_ssize_t i = 0; i < signature->required; i++) {
        if (!values_ret[i]) {
            PyErr_Format(PyExc_TypeError, "%s() needs the argument '%s'", signature->function,
                         signature->names[i]);
            return false;
        }
    }
    return true;
}

bool rs_check_name(PyObject *name)
{
    if (PyUnicode_Check(name))
        return true;
    PyErr_Format(PyExc_TypeError, "the name must be a str, not %s", Py_TYPE(name)->tp_name);
    return false;
}
