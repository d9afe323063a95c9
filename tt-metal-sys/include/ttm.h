/* A small C API over Tenstorrent's ttnn, with one function for each ttnn operation.
 *
 * - Call ttm_load first, and everything else from the thread that called it.
 * - A function that can fail returns a ttm_status, and ttm_last_error says why. Nothing is thrown.
 *   After a failure, no result has been handed out and there is nothing to free.
 * - A pointer must not be NULL unless its function says so.
 * - Tensors are tiled on the device, and row-major floats on the host.
 * - Operations are queued: ttm_device_synchronize and ttm_tensor_download wait for them.
 */
#ifndef TTM_H
#define TTM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Rises with every change that would break a caller. */
#define TTM_API_VERSION 1
/** The most dimensions that a tensor can have. */
#define TTM_MAX_RANK 8
/** The most DRAM banks that a device can have. */
#define TTM_MAX_DRAM_BANKS 32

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

typedef enum ttm_dtype { TTM_BFLOAT16 = 0, TTM_BFLOAT8_B = 1, TTM_BFLOAT4_B = 2 } ttm_dtype;
typedef enum ttm_memory { TTM_DRAM = 0, TTM_L1 = 1 } ttm_memory;
typedef enum ttm_fidelity { TTM_LOFI = 0, TTM_HIFI2 = 1, TTM_HIFI3 = 2, TTM_HIFI4 = 3 } ttm_fidelity;

/* The next three may gain values. */

/** Each ttm_dtype, under the same number, and more. */
typedef enum ttm_format {
    TTM_FORMAT_BFLOAT16 = 0,
    TTM_FORMAT_BFLOAT8_B = 1,
    TTM_FORMAT_BFLOAT4_B = 2,
    TTM_FORMAT_FLOAT32 = 3,
} ttm_format;

typedef enum ttm_sharding {
    TTM_WIDTH_SHARDED = 0,
    TTM_HEIGHT_SHARDED = 1,
    TTM_BLOCK_SHARDED = 2,
} ttm_sharding;

typedef enum ttm_activation {
    TTM_RELU = 0,
    TTM_SILU = 1,
    TTM_GELU = 2,
    TTM_GELU_APPROX = 3,
    TTM_GELU_TANH = 4,
} ttm_activation;

typedef struct ttm_device ttm_device;
typedef struct ttm_tensor ttm_tensor;
/** A config of any kind. Making it once keeps that cost out of timed calls. */
typedef struct ttm_config ttm_config;
typedef struct ttm_trace ttm_trace;

/** A core's column and row, or the size of a grid. */
typedef struct ttm_xy {
    uint32_t x;
    uint32_t y;
} ttm_xy;

/** A number for each dimension of a tensor. */
typedef struct ttm_dims {
    uint32_t rank;
    uint32_t at[TTM_MAX_RANK];
} ttm_dims;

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

/** Shuts ttnn down for good. Free every handle first. */
void ttm_unload(void);

/* ---- Device ---- */

typedef struct ttm_device_options {
    uint32_t device_id;
    uint32_t num_command_queues;
    uint64_t l1_small_size;
    uint64_t trace_region_size;
    /** 0 keeps the firmware's default. */
    uint64_t worker_l1_size;
} ttm_device_options;

typedef struct ttm_device_info {
    /** The architecture as ttnn prints it, ended by a zero. */
    char arch[64];
    ttm_xy compute_grid;
    ttm_xy dram_grid;
} ttm_device_info;

/** The worker core next to each DRAM bank. */
typedef struct ttm_dram_workers {
    uint32_t count;
    ttm_xy cores[TTM_MAX_DRAM_BANKS];
} ttm_dram_workers;

ttm_status ttm_device_open(const ttm_device_options *options, ttm_device **result);
ttm_status ttm_device_enable_program_cache(ttm_device *device);
ttm_status ttm_device_describe(ttm_device *device, ttm_device_info *result);
/** `noc` is 0 or 1. */
ttm_status ttm_device_dram_workers(ttm_device *device, uint32_t noc, ttm_dram_workers *result);
ttm_status ttm_device_synchronize(ttm_device *device);
/** Frees the handle even on failure. Free the device's tensors and traces first. */
ttm_status ttm_device_close(ttm_device *device);

/* ---- Traces ---- */

/** From here to ttm_trace_end, operations are recorded and not run. Each must have run before. */
ttm_status ttm_trace_begin(ttm_device *device, ttm_trace **result);
ttm_status ttm_trace_end(ttm_device *device, ttm_trace *trace);
/** Queues a replay and does not wait for it. */
ttm_status ttm_trace_execute(ttm_device *device, ttm_trace *trace);
/** Frees the handle even on failure. */
ttm_status ttm_trace_release(ttm_device *device, ttm_trace *trace);

/* ---- Tensors ---- */

/** Converts `count` values on the host and copies them to the device. Padding is zero. */
ttm_status ttm_tensor_upload(ttm_device *device, const float *values, size_t count,
                             const ttm_dims *shape, ttm_dtype dtype, ttm_memory memory,
                             ttm_tensor **result);
/** As ttm_tensor_upload, into a memory config. A sharded one must have its grid. */
ttm_status ttm_tensor_upload_into(ttm_device *device, const float *values, size_t count,
                                  const ttm_dims *shape, ttm_format format, ttm_config *memory,
                                  ttm_tensor **result);
/** Overwrites every element, in place and from the host. */
ttm_status ttm_tensor_fill(ttm_tensor *tensor, float value);
/** `count` must be the number of elements. */
ttm_status ttm_tensor_download(ttm_tensor *tensor, float *values, size_t count);
ttm_status ttm_tensor_shape(ttm_tensor *tensor, ttm_dims *result);
ttm_status ttm_tensor_format(ttm_tensor *tensor, ttm_format *result);
/** The tensor's memory config, with any shards that ttnn chose. The caller frees it. */
ttm_status ttm_tensor_memory(ttm_tensor *tensor, ttm_config **result);
/** Where the buffer starts. An operation that moves nothing may share its input's buffer. */
ttm_status ttm_tensor_address(ttm_tensor *tensor, uint64_t *result);
/** The buffer is released with the last tensor that shares it. NULL is ignored. */
void ttm_tensor_free(ttm_tensor *tensor);

/* ---- Configs ---- */

typedef struct ttm_compute {
    ttm_fidelity fidelity;
    bool math_approx_mode;
    bool fp32_dest_acc_en;
    bool packer_l1_acc;
} ttm_compute;

/** The blocking of a multicast matmul, in tiles. */
typedef struct ttm_mcast {
    ttm_xy grid;
    uint32_t in0_block_w;
    uint32_t out_subblock_h;
    uint32_t out_subblock_w;
    uint32_t out_block_h;
    uint32_t out_block_w;
    uint32_t per_core_m;
    uint32_t per_core_n;
    bool fuse_batch;
} ttm_mcast;

/** The blocking of ttm_minimal_matmul, in tiles. */
typedef struct ttm_minimal {
    ttm_xy grid;
    uint32_t m_block;
    uint32_t k_block;
    uint32_t n_block;
    uint32_t subblock_h;
    uint32_t subblock_w;
} ttm_minimal;

/** The chunking of ttm_sdpa, in rows. */
typedef struct ttm_chunks {
    ttm_xy grid;
    uint32_t q_chunk;
    uint32_t k_chunk;
    bool exp_approx_mode;
} ttm_chunks;

ttm_status ttm_config_compute(const ttm_compute *compute, ttm_config **result);
ttm_status ttm_config_mcast2d(const ttm_mcast *blocks, bool transpose_mcast, ttm_config **result);
ttm_status ttm_config_mcast1d(const ttm_mcast *blocks, bool mcast_in0, ttm_config **result);
ttm_status ttm_config_minimal(const ttm_minimal *blocks, ttm_config **result);
ttm_status ttm_config_sdpa(const ttm_chunks *chunks, ttm_config **result);

ttm_status ttm_config_interleaved(ttm_memory memory, ttm_config **result);
/** Shards of `height` by `width` elements, on a grid of cores or DRAM banks. With a NULL `grid` what
 follows it is ignored, and the operation that makes the tensor chooses the shards. */
ttm_status ttm_config_sharded(ttm_memory memory, ttm_sharding sharding, const ttm_xy *grid,
                              uint32_t height, uint32_t width, bool col_major, ttm_config **result);
/** An activation for a matmul to apply to its result. */
ttm_status ttm_config_activation(ttm_activation activation, ttm_config **result);
/** The cores for which ttm_linear chooses a program. */
ttm_status ttm_config_core_grid(ttm_xy grid, ttm_config **result);

/* Sizes are in tiles, and `activation` may be NULL. */

ttm_status ttm_config_mcast2d_fused(const ttm_mcast *blocks, bool transpose_mcast,
                                    ttm_config *activation, ttm_config **result);
ttm_status ttm_config_mcast1d_fused(const ttm_mcast *blocks, bool mcast_in0, ttm_config *activation,
                                    ttm_config **result);
ttm_status ttm_config_dram_sharded(uint32_t in0_block_w, uint32_t per_core_m, uint32_t per_core_n,
                                   ttm_config *activation, ttm_config **result);
ttm_status ttm_config_reuse(ttm_xy grid, uint32_t in0_block_w, uint32_t out_subblock_h,
                            uint32_t out_subblock_w, uint32_t per_core_m, uint32_t per_core_n,
                            ttm_config **result);

/** The config as ttnn prints it, cut to `capacity` bytes with the zero that ends it. */
ttm_status ttm_config_describe(ttm_config *config, char *result, size_t capacity);
/** NULL is ignored. */
void ttm_config_free(ttm_config *config);

/* ---- Operations ----
 * A compute config is always required: given only a program config, ttnn would silently run LoFi.
 */

/** `bias` may be NULL. With a NULL `program`, ttnn chooses one. */
ttm_status ttm_matmul(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                      ttm_config *compute, ttm_dtype dtype, ttm_memory memory, ttm_tensor **result);
/** `bias` and `program` may be NULL. */
ttm_status ttm_minimal_matmul(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                              ttm_config *compute, ttm_dtype dtype, ttm_memory memory,
                              ttm_tensor **result);
/** Non-causal attention over `[batch, heads, seq, head_dim]`. The additive `mask` may be NULL. */
ttm_status ttm_sdpa(ttm_tensor *q, ttm_tensor *k, ttm_tensor *v, ttm_tensor *mask, float scale,
                    ttm_config *program, ttm_config *compute, ttm_memory memory,
                    ttm_tensor **result);

/* These leave their results in the same kind of memory as their first input. */

/** `weight` and `bias` may be NULL. */
ttm_status ttm_layer_norm(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                          ttm_config *compute, ttm_tensor **result);
ttm_status ttm_add(ttm_tensor *a, ttm_tensor *b, ttm_tensor **result);
ttm_status ttm_gelu_tanh(ttm_tensor *x, ttm_tensor **result);
ttm_status ttm_typecast(ttm_tensor *x, ttm_dtype dtype, ttm_tensor **result);
ttm_status ttm_reshape(ttm_tensor *x, const ttm_dims *shape, ttm_tensor **result);
ttm_status ttm_permute(ttm_tensor *x, const ttm_dims *order, ttm_tensor **result);
ttm_status ttm_slice(ttm_tensor *x, const ttm_dims *start, const ttm_dims *end, ttm_tensor **result);
ttm_status ttm_concat(ttm_tensor *const *parts, size_t count, uint32_t axis, ttm_tensor **result);
/** Splits `[batch, 1, seq, 3 x heads x head_dim]` into head-major q, k and v. */
ttm_status ttm_create_qkv_heads(ttm_tensor *x, uint32_t heads, ttm_tensor *results[3]);
/** `[batch, heads, seq, head_dim]` to `[batch, 1, seq, heads x head_dim]`. */
ttm_status ttm_concat_heads(ttm_tensor *x, ttm_tensor **result);

/* ---- Operations that place their results ----
 * `memory` is the result's memory config, or NULL for ttnn's default.
 */

/** Here `memory` is required. The result shares the buffer if that is already in place. */
ttm_status ttm_to_memory_config(ttm_tensor *x, ttm_config *memory, ttm_tensor **result);
/** `bias`, `program`, `activation` and `core_grid` may be NULL. ttnn fuses `activation` only with a
 `core_grid`, and otherwise runs it afterwards; a program config fuses its own. */
ttm_status ttm_linear(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                      ttm_config *compute, ttm_config *activation, ttm_config *core_grid,
                      ttm_format format, ttm_config *memory, ttm_tensor **result);
/** ttnn's minimal_matmul. `bias`, `program` and `activation` may be NULL. */
ttm_status ttm_minimal_linear(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                              ttm_config *compute, ttm_config *activation, ttm_format format,
                              ttm_config *memory, ttm_tensor **result);
/** As ttm_sdpa. `k` and `v` may have fewer heads than `q`. */
ttm_status ttm_attention(ttm_tensor *q, ttm_tensor *k, ttm_tensor *v, ttm_tensor *mask, bool is_causal,
                         float scale, ttm_config *program, ttm_config *compute, ttm_config *memory,
                         ttm_tensor **result);
/** `weight` and `bias` may be NULL. */
ttm_status ttm_layer_norm_into(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                               ttm_config *compute, ttm_config *memory, ttm_tensor **result);
/** `weight` and `bias` may be NULL. */
ttm_status ttm_rms_norm(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                        ttm_config *compute, ttm_config *memory, ttm_tensor **result);
/** Rotates the halves of each head of `x` by `cosines` and `sines`, of `[1, 1, seq, head_dim]`. */
ttm_status ttm_rotary_embedding(ttm_tensor *x, ttm_tensor *cosines, ttm_tensor *sines,
                                ttm_config *compute, ttm_config *memory, ttm_tensor **result);
/** With a NULL `format`, ttnn chooses the result's. */
ttm_status ttm_add_into(ttm_tensor *a, ttm_tensor *b, const ttm_format *format, ttm_config *memory,
                        ttm_tensor **result);
/** With a NULL `format`, ttnn chooses the result's. */
ttm_status ttm_mul(ttm_tensor *a, ttm_tensor *b, const ttm_format *format, ttm_config *memory,
                   ttm_tensor **result);
ttm_status ttm_activate(ttm_tensor *x, ttm_activation activation, ttm_config *memory,
                        ttm_tensor **result);
ttm_status ttm_typecast_into(ttm_tensor *x, ttm_format format, ttm_config *memory,
                             ttm_tensor **result);
/** Splits `[batch, 1, seq, (heads + 2 x kv_heads) x head_dim]` into head-major q, k and v. */
ttm_status ttm_create_qkv_heads_into(ttm_tensor *x, uint32_t heads, uint32_t kv_heads,
                                     ttm_config *memory, ttm_tensor *results[3]);
ttm_status ttm_concat_heads_into(ttm_tensor *x, ttm_config *memory, ttm_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
