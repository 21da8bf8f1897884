// A program that embeds Python: it runs the script in its argument, which can call back into it.
#include <Python.h>

#include "workload.h"

FRAME static PyObject *host_allocate(PyObject *module, PyObject *size)
{
    (void)module;
    free(keep(malloc(PyLong_AsSize_t(size))));
    Py_RETURN_NONE;
}

static PyObject *make_module(void)
{
    static PyMethodDef methods[] = {{"allocate", host_allocate, METH_O, nullptr}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "host", .m_methods = methods};
    return PyModule_Create(&module);
}

FRAME static long run_script(const char *script)
{
    return (long)keep((void *)(long)PyRun_SimpleString(script));
}

int main(int count, char **arguments)
{
    PyImport_AppendInittab("host", make_module);
    Py_Initialize();
    return count != 2 || run_script(arguments[1]) || Py_FinalizeEx();
}
