/* Scopes, calls, and the turning of exceptions into statuses. */
#include "python.h"

#include <stdio.h>
#include <string.h>

struct ttm_python py;
_Thread_local bool ttm_py_loaded;

static _Thread_local char last_error[4096];
/* The list that owns the current scope's objects. */
static PyObject *scope;

const char *ttm_last_error(void) { return last_error; }

ttm_status fail(ttm_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

bool enter(const char *function, bool valid, const char *rule) {
    if (!ttm_py_loaded) {
        fail(TTM_MISUSE, "%s needs ttm_load to have succeeded on this thread", function);
    } else if (!valid) {
        fail(TTM_MISUSE, "%s needs arguments such that %s", function, rule);
    } else {
        scope = py.PyList_New(0);
        return true;
    }
    return false;
}

/* Whether one of `phrases`, which end with NULL, starts in the text before `end`. */
static bool says(const char *message, const char *end, const char *const *phrases) {
    for (; *phrases; phrases++) {
        const char *found = strstr(message, *phrases);
        if (found && found < end) return true;
    }
    return false;
}

/* ttnn raises one type for everything. Only the source file that the message names tells a check of
 * the arguments, or a lack of room, from a broken compiler, cache or card. */
static bool is_refusal(const char *message, const char *end) {
    static const char *const raised[] = {"TT_FATAL", "TT_THROW", NULL};
    static const char *const checks[] = {
        "ttnn/api/",       "ttnn/core/",           "ttnn/cpp/",     "tt_metal/api/", "tt_metal/common/",
        "impl/allocator/", "impl/buffers/",        "impl/program/", "impl/tensor/",  "impl/host_api/",
        "impl/metal2_",    "impl/dataflow_buffer", "Out of Memory", "trace region",  NULL,
    };
    static const char *const faults[] = {
        "jit_build", "build failed", "Failed to generate binaries", ".elf", "Timeout", "TIMEOUT",
        "timed out", "Watcher",      "watcher",                     "reset", NULL,
    };
    return says(message, end, raised) && says(message, end, checks) && !says(message, end, faults);
}

static ttm_status report(ttm_status status, const char *type, const char *message) {
    const char *end = strstr(message, "backtrace:");
    /* tt-umd starts its backtrace in another way. */
    if (!end) end = strstr(message, "\nLocation: ");
    if (!end) end = message + strlen(message);
    if (status == TTM_REFUSED && !is_refusal(message, end)) status = TTM_FAILED;

    const char *info = strstr(message, "info:\n");
    bool has_info = info && info < end;
    const char *start = has_info ? info + strlen("info:\n") : message;
    start += strspn(start, " \n");
    while (end > start && strchr(" \n", end[-1])) end--;
    int size = (int)(end - start);
    return has_info ? fail(status, "%.*s", size, start) : fail(status, "%s: %.*s", type, size, start);
}

ttm_status leave(ttm_status on_error) {
    ttm_status status = TTM_OK;
    if (py.PyErr_Occurred()) {
        PyObject *type, *value, *traceback;
        py.PyErr_Fetch(&type, &value, &traceback);
        py.PyErr_NormalizeException(&type, &value, &traceback);
        const char *name = text(get(type, "__name__"));
        status = report(on_error, name, text(value));
        py.PyErr_Clear();
        py.Py_DecRef(type);
        py.Py_DecRef(value);
        py.Py_DecRef(traceback);
    }
    py.Py_DecRef(scope);
    scope = NULL;
    return status;
}

void *owned(PyObject *object) {
    if (py.PyErr_Occurred()) return NULL;
    py.Py_IncRef(object);
    return object;
}

ttm_status hand_out(PyObject *object, ttm_object **result) {
    ttm_object *handle = owned(object);
    if (handle) *result = handle;
    return leave(TTM_REFUSED);
}

void release(void *handle) {
    if (ttm_py_loaded) py.Py_DecRef(handle);
}

PyObject *keep(PyObject *object) {
    bool kept = object && scope && py.PyList_Append(scope, object) == 0;
    py.Py_DecRef(object);
    return kept ? object : NULL;
}

static PyObject *build_from(const char *format, va_list arguments) {
    return py.PyErr_Occurred() ? NULL : keep(py.Py_VaBuildValue(format, arguments));
}

PyObject *build(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *value = build_from(format, arguments);
    va_end(arguments);
    return value;
}

PyObject *get(PyObject *object, const char *path) {
    while (!py.PyErr_Occurred() && object) {
        char name[128] = {0};
        size_t size = strcspn(path, ".");
        memcpy(name, path, size < sizeof name ? size : sizeof name - 1);
        object = keep(py.PyObject_GetAttrString(object, name));
        if (!path[size]) return object;
        path += size + 1;
    }
    return NULL;
}

static PyObject *item(PyObject *sequence, ssize_t index) {
    return py.PyErr_Occurred() ? NULL : keep(py.PySequence_GetItem(sequence, index));
}

PyObject *call(PyObject *object, const char *path, const char *format, ...) {
    PyObject *function = get(object, path);
    va_list arguments;
    va_start(arguments, format);
    PyObject *both = build_from(format, arguments);
    va_end(arguments);
    PyObject *positional = item(both, 0);
    PyObject *keywords = item(both, 1);
    return function && keywords ? keep(py.PyObject_Call(function, positional, keywords)) : NULL;
}

const char *text(PyObject *object) {
    PyObject *string = py.PyErr_Occurred() ? NULL : keep(py.PyObject_Str(object));
    PyObject *bytes = string ? keep(py.PyUnicode_AsEncodedString(string, "utf-8", "replace")) : NULL;
    return bytes ? py.PyBytes_AsString(bytes) : "";
}

void append(PyObject *list, PyObject *object) {
    if (!py.PyErr_Occurred()) py.PyList_Append(list, object);
}
