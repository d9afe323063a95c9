/* Calling Python without its headers. A handle of the public API is a PyObject in disguise.
 *
 * Each public function is one scope: ENTER, any number of the helpers below, then leave(). A helper's
 * result lives until the scope ends. Once one has failed, the rest do nothing and return NULL, so
 * calls nest without checks and leave() reports the first error.
 */
#ifndef TTM_PYTHON_H
#define TTM_PYTHON_H

#include <stdarg.h>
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
    F(PyObject *, PyList_New, (ssize_t))                                                           \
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
#define item ttm_py_item
#define length ttm_py_length
#define number ttm_py_number
#define text ttm_py_text
#define append ttm_py_append
#define or_none ttm_py_or_none
#define boolean ttm_py_boolean
#define dims_list ttm_py_dims_list
#define format_of ttm_py_format_of
#define memory_of ttm_py_memory_of
#define owned ttm_py_owned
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
#define HAND_OUT(result, object, on_error)                                                         \
    do {                                                                                           \
        void *handle = owned(object);                                                              \
        if (handle) *(result) = handle;                                                            \
        return leave(on_error);                                                                    \
    } while (0)
/* Calls a function of ttnn and hands out what it returns. */
#define RETURN_CALL(...) HAND_OUT(result, call(py.ttnn, __VA_ARGS__), TTM_REFUSED)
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
PyObject *item(PyObject *sequence, size_t index);
size_t length(PyObject *sequence);
uint64_t number(PyObject *object);
/* str(object) as UTF-8, or "" after an error. */
const char *text(PyObject *object);
void append(PyObject *list, PyObject *object);
PyObject *or_none(void *handle);
PyObject *boolean(bool value);

#define VALID_DIMS(dims) ((dims) && (dims)->rank <= TTM_MAX_RANK)
#define VALID_DTYPE(dtype) ((unsigned)(dtype) <= TTM_BFLOAT4_B)
#define VALID_FORMAT(format) ((unsigned)(format) <= TTM_FORMAT_FLOAT32)
#define VALID_ACTIVATION(activation) ((unsigned)(activation) <= TTM_GELU_TANH)
#define VALID_MEMORY(memory) ((unsigned)(memory) <= TTM_L1)
PyObject *dims_list(const ttm_dims *dims);
PyObject *format_of(ttm_format format);
PyObject *memory_of(ttm_memory memory);

#endif
