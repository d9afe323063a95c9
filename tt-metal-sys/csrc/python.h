/* Calling Python without its headers. A handle of the public API is a PyObject in disguise.
 *
 * Each public function is one scope: ENTER, any number of the helpers below, then leave(). A helper's
 * result lives until the scope ends. Once one has failed, the rest do nothing and return NULL, so
 * calls nest without checks and leave() reports the first error.
 */
#ifndef TTM_PYTHON_H
#define TTM_PYTHON_H

#include <stdarg.h>
#include <stdbool.h>
#include <sys/types.h>

#include "ttm.h"

typedef struct PyObject PyObject;

/* All from CPython's stable ABI, so that one build works with every version. */
#define PYTHON_FUNCTIONS(F)                                                                        \
    F(wchar_t *, Py_DecodeLocale, (const char *, size_t *))                                        \
    F(void, Py_SetProgramName, (const wchar_t *))                                                  \
    F(void, Py_InitializeEx, (int))                                                                \
    F(int, Py_FinalizeEx, (void))                                                                  \
    F(void, Py_IncRef, (PyObject *))                                                               \
    F(void, Py_DecRef, (PyObject *))                                                               \
    F(PyObject *, Py_VaBuildValue, (const char *, va_list))                                        \
    F(PyObject *, PyErr_Occurred, (void))                                                          \
    F(void, PyErr_Clear, (void))                                                                   \
    F(void, PyErr_Fetch, (PyObject **, PyObject **, PyObject **))                                  \
    F(void, PyErr_NormalizeException, (PyObject **, PyObject **, PyObject **))                     \
    F(PyObject *, PyImport_ImportModule, (const char *))                                           \
    F(PyObject *, PyBool_FromLong, (long))                                                         \
    F(int, PyDict_SetItemString, (PyObject *, const char *, PyObject *))                           \
    F(PyObject *, PyList_New, (ssize_t))                                                           \
    F(PyObject *, PyList_AsTuple, (PyObject *))                                                    \
    F(int, PyList_Append, (PyObject *, PyObject *))                                                \
    F(unsigned long long, PyLong_AsUnsignedLongLong, (PyObject *))                                 \
    F(PyObject *, PyByteArray_FromStringAndSize, (const char *, ssize_t))                          \
    F(char *, PyByteArray_AsString, (PyObject *))                                                  \
    F(char *, PyBytes_AsString, (PyObject *))                                                      \
    F(PyObject *, PyObject_Call, (PyObject *, PyObject *, PyObject *))                             \
    F(PyObject *, PyObject_GetAttrString, (PyObject *, const char *))                              \
    F(PyObject *, PyObject_Str, (PyObject *))                                                      \
    F(ssize_t, PyObject_Size, (PyObject *))                                                        \
    F(PyObject *, PySequence_GetItem, (PyObject *, ssize_t))                                       \
    F(PyObject *, PyUnicode_AsEncodedString, (PyObject *, const char *, const char *))

struct ttm_python {
#define DECLARE(result, name, parameters) result(*name) parameters;
    PYTHON_FUNCTIONS(DECLARE)
#undef DECLARE
    PyObject *ttnn;
    PyObject *numpy;
};

/* The library's own symbols share the ttm_ prefix, so that they clash with nothing when linked. */
#define py ttm_py
#define fail ttm_py_fail
#define enter ttm_py_enter
#define leave ttm_py_leave
#define keep ttm_py_keep
#define build ttm_py_build
#define get ttm_py_get
#define call ttm_py_call
#define text ttm_py_text
#define append ttm_py_append
#define owned ttm_py_owned
#define hand_out ttm_py_hand_out
#define release ttm_py_release

extern struct ttm_python py;
/* Whether this thread may call Python: it loaded it, and has not unloaded it. */
extern _Thread_local bool ttm_py_loaded;

/* Sets the text of ttm_last_error and returns `status`. */
ttm_status fail(ttm_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Opens a scope, or returns TTM_MISUSE unless the arguments are `valid`. */
#define ENTER(valid)                                                                               \
    do {                                                                                           \
        if (!enter(__func__, (valid), #valid)) return TTM_MISUSE;                                  \
    } while (0)
bool enter(const char *function, bool valid, const char *rule);

/* Ends the scope. An exception becomes `on_error`; TTM_REFUSED only if it is one of ttnn's checks. */
ttm_status leave(ttm_status on_error);

/* Ends the scope and, if all went well, stores `object` as a handle that the caller owns. */
ttm_status hand_out(PyObject *object, ttm_object **result);
void *owned(PyObject *object);
void release(void *handle);

/* Lets the scope own a new reference. */
PyObject *keep(PyObject *object);
/* A value in the notation of Py_BuildValue. */
PyObject *build(const char *format, ...);
/* Follows a dotted path of attributes. */
PyObject *get(PyObject *object, const char *path);
/* Calls `path` of `object`. The format gives positional and keyword arguments, as in "(OO){sI}". */
PyObject *call(PyObject *object, const char *path, const char *format, ...);
/* str(object) as UTF-8, or "" after an error. */
const char *text(PyObject *object);
void append(PyObject *list, PyObject *object);

#endif
