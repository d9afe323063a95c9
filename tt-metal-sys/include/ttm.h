/* A small C API over Tenstorrent's ttnn. Every function and constructor is reached by its name,
 * through ttm_call.
 *
 * - Call ttm_load first, and everything else from the thread that called it.
 * - A function that can fail returns a ttm_status, and ttm_last_error says why. Nothing is thrown.
 *   After a failure, no result has been handed out and there is nothing to free.
 * - A pointer must not be NULL unless its function says so.
 */
#ifndef TTM_H
#define TTM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Rises with every change that would break a caller. */
#define TTM_API_VERSION 2

typedef enum ttm_status {
    TTM_OK = 0,
    /** The caller broke a rule of this header. */
    TTM_MISUSE = 1,
    /** The caller was built for another TTM_API_VERSION. */
    TTM_WRONG_VERSION = 2,
    /** The installation does not exist or cannot be started. */
    TTM_NO_INSTALLATION = 3,
    /** The installation has no shared library that can be loaded. */
    TTM_NO_LIBRARY = 4,
    /** The installation has no working ttnn. */
    TTM_NO_TTNN = 5,
    /** ttnn refused the arguments, or had no room for them. The device is unharmed. */
    TTM_REFUSED = 6,
    /** Anything else. The device may need a reset. */
    TTM_FAILED = 7,
} ttm_status;

/** Anything that ttnn has or makes: a device, a tensor, a config, an enum's member, a list. */
typedef struct ttm_object ttm_object;

/** Which field of a ttm_value counts. */
typedef enum ttm_kind {
    TTM_NONE = 0,
    /** `integer` is 0 or 1. */
    TTM_BOOL = 1,
    TTM_INTEGER = 2,
    TTM_REAL = 3,
    TTM_TEXT = 4,
    TTM_OBJECT = 5,
    /** Its `integer` items follow it in the same array. */
    TTM_LIST = 6,
} ttm_kind;

/** An argument of a call, or an item of a list. */
typedef struct ttm_value {
    /** NULL for a positional argument, and for an item. */
    const char *keyword;
    ttm_kind kind;
    int64_t integer;
    double real;
    const char *string;
    ttm_object *object;
} ttm_value;

/* ---- Runtime ---- */

/** Why this thread's last failed call failed. Valid until its next call. */
const char *ttm_last_error(void);

/** Loads ttnn, once in a process. Pass TTM_API_VERSION. The implementation defines how an
 installation is named. */
ttm_status ttm_load(uint32_t api_version, const char *installation);

/** The loaded ttnn's release, or an empty text if it is unknown. */
const char *ttm_ttnn_version(void);

/** The folder that holds the loaded ttnn, or an empty text if it is unknown. */
const char *ttm_ttnn_directory(void);

/** Shuts ttnn down for good. Free every object first. */
void ttm_unload(void);

/* ---- Calls ----
 * A `name` is dotted, such as "experimental.minimal_matmul". It is looked up in `owner`, or in ttnn
 * if that is NULL. The caller frees each `result`.
 */

/** Calls a function, a constructor or a method. `count` includes the items of lists. */
ttm_status ttm_call(ttm_object *owner, const char *name, const ttm_value *values, size_t count,
                    ttm_object **result);

/** A constant, an enum's member or a property. */
ttm_status ttm_get(ttm_object *owner, const char *name, ttm_object **result);

/* ---- Objects ---- */

ttm_status ttm_length(ttm_object *list, size_t *result);
ttm_status ttm_item(ttm_object *list, size_t index, ttm_object **result);
ttm_status ttm_number(ttm_object *object, uint64_t *result);

/** The object as ttnn prints it, cut to `capacity` bytes with the zero that ends it. */
ttm_status ttm_describe(ttm_object *object, char *result, size_t capacity);

/** A flat array with a copy of `count` values. It has the method `reshape`, and ttnn's "Tensor"
 takes it. */
ttm_status ttm_array(const float *values, size_t count, ttm_object **result);

/** Copies the values of a row-major tensor on the host. `count` must be their number. */
ttm_status ttm_read(ttm_object *tensor, float *values, size_t count);

/** A tensor's buffer is released with the last object that shares it. NULL is ignored. */
void ttm_free(ttm_object *object);

#ifdef __cplusplus
}
#endif

#endif
