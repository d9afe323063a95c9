/* Calling ttnn by name, and reading what it returns. */
#include <stdio.h>
#include <string.h>

#include "python.h"

#define VALID_COUNT(count) ((count) <= SIZE_MAX / 2 / sizeof(float))

/* Whether each value has the field that its kind names, and each list all of its items. */
static bool are_whole(const ttm_value *values, size_t count) {
    size_t owed = 0;
    for (size_t index = 0; index < count; index++) {
        ttm_value value = values[index];
        if ((unsigned)value.kind > TTM_LIST || (owed && value.keyword)) return false;
        if (value.kind == TTM_TEXT && !value.string) return false;
        if (value.kind == TTM_OBJECT && !value.object) return false;
        if (owed) owed--;
        if (value.kind != TTM_LIST) continue;
        if ((uint64_t)value.integer > count) return false;
        owed += (size_t)value.integer;
    }
    return !owed;
}

/* Converts the value at `*next` with its items, and moves past them. */
static PyObject *take(const ttm_value **next) {
    ttm_value value = *(*next)++;
    switch (value.kind) {
    case TTM_NONE: return build("");
    case TTM_BOOL: return keep(py.PyBool_FromLong(value.integer != 0));
    case TTM_INTEGER: return build("L", (long long)value.integer);
    case TTM_REAL: return build("d", value.real);
    case TTM_TEXT: return build("s", value.string);
    case TTM_OBJECT: return (PyObject *)value.object;
    case TTM_LIST: break;
    }
    PyObject *list = build("[]");
    for (int64_t index = 0; index < value.integer; index++) append(list, take(next));
    return list;
}

static PyObject *or_ttnn(ttm_object *owner) { return owner ? (PyObject *)owner : py.ttnn; }

ttm_status ttm_call(ttm_object *owner, const char *name, const ttm_value *values, size_t count,
                    ttm_object **result) {
    ENTER(name && (values || !count) && are_whole(values, count) && result);
    PyObject *positional = build("[]"), *keywords = build("{}");
    for (const ttm_value *next = values; count && next < values + count;) {
        const char *keyword = next->keyword;
        PyObject *value = take(&next);
        if (!keyword) append(positional, value);
        else if (!py.PyErr_Occurred()) py.PyDict_SetItemString(keywords, keyword, value);
    }
    PyObject *tuple = py.PyErr_Occurred() ? NULL : keep(py.PyList_AsTuple(positional));
    return hand_out(call(or_ttnn(owner), name, "OO", tuple, keywords), result);
}

ttm_status ttm_get(ttm_object *owner, const char *name, ttm_object **result) {
    ENTER(name && result);
    return hand_out(get(or_ttnn(owner), name), result);
}

ttm_status ttm_length(ttm_object *list, size_t *result) {
    ENTER(list && result);
    *result = (size_t)py.PyObject_Size((PyObject *)list);
    return leave(TTM_FAILED);
}

ttm_status ttm_item(ttm_object *list, size_t index, ttm_object **result) {
    ENTER(list && result);
    return hand_out(call((PyObject *)list, "__getitem__", "(n){}", (ssize_t)index), result);
}

ttm_status ttm_number(ttm_object *object, uint64_t *result) {
    ENTER(object && result);
    PyObject *whole = call((PyObject *)object, "__index__", "(){}");
    if (whole) *result = py.PyLong_AsUnsignedLongLong(whole);
    return leave(TTM_FAILED);
}

ttm_status ttm_describe(ttm_object *object, char *result, size_t capacity) {
    ENTER(object && result && capacity);
    snprintf(result, capacity, "%s", text((PyObject *)object));
    return leave(TTM_FAILED);
}

/* Python gets a buffer of its own, as it may keep an array for longer than the caller's lasts. */
static PyObject *float_buffer(const float *values, size_t count) {
    ssize_t size = (ssize_t)(count * sizeof(float));
    return keep(py.PyByteArray_FromStringAndSize((const char *)values, size));
}

/* Values go through numpy, so that torch is not needed. */
static PyObject *array_over(PyObject *buffer) {
    return call(py.numpy, "frombuffer", "(Os){}", buffer, "float32");
}

ttm_status ttm_array(const float *values, size_t count, ttm_object **result) {
    ENTER(values && VALID_COUNT(count) && result);
    return hand_out(array_over(float_buffer(values, count)), result);
}

ttm_status ttm_read(ttm_object *tensor, float *values, size_t count) {
    ENTER(tensor && values && VALID_COUNT(count));
    PyObject *buffer = float_buffer(NULL, count);
    PyObject *source = call((PyObject *)tensor, "to_numpy", "(){}");
    PyObject *target = call(array_over(buffer), "reshape", "(O){}", get(source, "shape"));
    if (call(py.numpy, "copyto", "(OO){}", target, source)) {
        memcpy(values, py.PyByteArray_AsString(buffer), count * sizeof(float));
    }
    return leave(TTM_FAILED);
}

void ttm_free(ttm_object *object) { release(object); }
