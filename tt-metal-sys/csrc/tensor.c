/* Moving tensors to and from the device, through numpy so that torch is not needed. */
#include <string.h>

#include "python.h"

#define VALID_COUNT(count) ((count) <= SIZE_MAX / 2 / sizeof(float))

/* Python gets a buffer of its own, as it may keep an array for longer than the caller's lasts. */
static PyObject *float_buffer(const float *values, size_t count) {
    if (py.PyErr_Occurred()) return NULL;
    ssize_t size = (ssize_t)(count * sizeof(float));
    return keep(py.PyByteArray_FromStringAndSize((const char *)values, size));
}

static PyObject *array_over(PyObject *buffer, PyObject *shape) {
    return call(call(py.numpy, "frombuffer", "(Os){}", buffer, "float32"), "reshape", "(O){}", shape);
}

static PyObject *tiled_on_host(PyObject *array, PyObject *dtype) {
    return call(py.ttnn, "Tensor", "(OO){sO}", array, dtype, "layout", get(py.ttnn, "TILE_LAYOUT"));
}

static ttm_dims shape_of(ttm_tensor *tensor) {
    PyObject *shape = get((PyObject *)tensor, "shape");
    size_t rank = length(shape);
    ttm_dims dims = {.rank = rank < TTM_MAX_RANK ? (uint32_t)rank : TTM_MAX_RANK};
    for (uint32_t axis = 0; axis < dims.rank; axis++) {
        dims.at[axis] = (uint32_t)number(call(shape, "__getitem__", "(I){}", axis));
    }
    return dims;
}

static ttm_status upload(ttm_device *device, const float *values, size_t count, const ttm_dims *shape,
                         ttm_format format, void *memory, ttm_tensor **result) {
    PyObject *array = array_over(float_buffer(values, count), dims_list(shape));
    PyObject *host = tiled_on_host(array, format_of(format));
    HAND_OUT(result, call(host, "to", "(OO){}", device, memory), TTM_REFUSED);
}

ttm_status ttm_tensor_upload(ttm_device *device, const float *values, size_t count,
                             const ttm_dims *shape, ttm_dtype dtype, ttm_memory memory,
                             ttm_tensor **result) {
    ENTER(device && values && VALID_COUNT(count) && VALID_DIMS(shape) && VALID_DTYPE(dtype) &&
          VALID_MEMORY(memory) && result);
    return upload(device, values, count, shape, (ttm_format)dtype, memory_of(memory), result);
}

ttm_status ttm_tensor_upload_into(ttm_device *device, const float *values, size_t count,
                                  const ttm_dims *shape, ttm_format format, ttm_config *memory,
                                  ttm_tensor **result) {
    ENTER(device && values && VALID_COUNT(count) && VALID_DIMS(shape) && VALID_FORMAT(format) &&
          memory && result);
    return upload(device, values, count, shape, format, memory, result);
}

ttm_status ttm_tensor_fill(ttm_tensor *tensor, float value) {
    ENTER(tensor);
    ttm_dims shape = shape_of(tensor);
    PyObject *dtype = get((PyObject *)tensor, "dtype"), *host;
    if (dtype == format_of(TTM_FORMAT_BFLOAT16)) {
        /* This takes a fifth of the memory that the way through an f32 array does. */
        host = call(py.ttnn, "full", "(OdOO){}", dims_list(&shape), (double)value, dtype,
                    get(py.ttnn, "TILE_LAYOUT"));
    } else {
        host = tiled_on_host(call(py.numpy, "full", "(Ods){}", dims_list(&shape), (double)value, "float32"), dtype);
    }
    call(py.ttnn, "copy_host_to_device_tensor", "(OO){}", host, tensor);
    return leave(TTM_FAILED);
}

ttm_status ttm_tensor_download(ttm_tensor *tensor, float *values, size_t count) {
    ENTER(tensor && values && VALID_COUNT(count));
    ttm_dims shape = shape_of(tensor);
    PyObject *host = call((PyObject *)tensor, "cpu", "(){}");
    host = call(py.ttnn, "to_dtype", "(OO){}", host, get(py.ttnn, "float32"));
    host = call(host, "to", "(O){}", get(py.ttnn, "ROW_MAJOR_LAYOUT"));
    PyObject *buffer = float_buffer(NULL, count);
    PyObject *target = array_over(buffer, dims_list(&shape));
    if (call(py.numpy, "copyto", "(OO){}", target, call(host, "to_numpy", "(){}"))) {
        memcpy(values, py.PyByteArray_AsString(buffer), count * sizeof(float));
    }
    return leave(TTM_FAILED);
}

ttm_status ttm_tensor_shape(ttm_tensor *tensor, ttm_dims *result) {
    ENTER(tensor && result);
    *result = shape_of(tensor);
    return leave(TTM_FAILED);
}

ttm_status ttm_tensor_format(ttm_tensor *tensor, ttm_format *result) {
    ENTER(tensor && result);
    PyObject *formats = build("[]");
    for (ttm_format format = 0; VALID_FORMAT(format); format++) append(formats, format_of(format));
    *result = (ttm_format)number(call(formats, "index", "(O){}", get((PyObject *)tensor, "dtype")));
    return leave(TTM_FAILED);
}

ttm_status ttm_tensor_memory(ttm_tensor *tensor, ttm_config **result) {
    ENTER(tensor && result);
    HAND_OUT(result, call((PyObject *)tensor, "memory_config", "(){}"), TTM_FAILED);
}

ttm_status ttm_tensor_address(ttm_tensor *tensor, uint64_t *result) {
    ENTER(tensor && result);
    *result = number(call((PyObject *)tensor, "buffer_address", "(){}"));
    return leave(TTM_FAILED);
}

void ttm_tensor_free(ttm_tensor *tensor) { release(tensor); }
