/* Configs and operations: each is one call into ttnn. */
#include "python.h"

/* Calls a function of ttnn and hands out what it returns. */
#define RETURN_CALL(...) HAND_OUT(result, call(py.ttnn, __VA_ARGS__), TTM_REFUSED)

static PyObject *core_coord(ttm_xy xy) { return call(py.ttnn, "CoreCoord", "(II){}", xy.x, xy.y); }

ttm_status ttm_config_compute(const ttm_compute *compute, ttm_config **result) {
    static const char *const fidelities[] = {"LoFi", "HiFi2", "HiFi3", "HiFi4"};
    ENTER(compute && (unsigned)compute->fidelity <= TTM_HIFI4 && result);
    /* Blackhole shares Wormhole's class. */
    RETURN_CALL("WormholeComputeKernelConfig", "(){sOsOsOsO}",
                "math_fidelity", get(get(py.ttnn, "MathFidelity"), fidelities[compute->fidelity]),
                "math_approx_mode", boolean(compute->math_approx_mode),
                "fp32_dest_acc_en", boolean(compute->fp32_dest_acc_en),
                "packer_l1_acc", boolean(compute->packer_l1_acc));
}

static ttm_status mcast_config(const char *class, const ttm_mcast *blocks, const char *flag,
                               bool flag_value, ttm_config **result) {
    RETURN_CALL(class, "(){sOsIsIsIsIsIsIsIsOsO}",
                "compute_with_storage_grid_size", core_coord(blocks->grid),
                "in0_block_w", blocks->in0_block_w,
                "out_subblock_h", blocks->out_subblock_h,
                "out_subblock_w", blocks->out_subblock_w,
                "out_block_h", blocks->out_block_h,
                "out_block_w", blocks->out_block_w,
                "per_core_M", blocks->per_core_m,
                "per_core_N", blocks->per_core_n,
                "fuse_batch", boolean(blocks->fuse_batch),
                flag, boolean(flag_value));
}

ttm_status ttm_config_mcast2d(const ttm_mcast *blocks, bool transpose_mcast, ttm_config **result) {
    ENTER(blocks && result);
    return mcast_config("MatmulMultiCoreReuseMultiCastProgramConfig", blocks, "transpose_mcast",
                        transpose_mcast, result);
}

ttm_status ttm_config_mcast1d(const ttm_mcast *blocks, bool mcast_in0, ttm_config **result) {
    ENTER(blocks && result);
    return mcast_config("MatmulMultiCoreReuseMultiCast1DProgramConfig", blocks, "mcast_in0",
                        mcast_in0, result);
}

ttm_status ttm_config_minimal(const ttm_minimal *blocks, ttm_config **result) {
    ENTER(blocks && result);
    RETURN_CALL("MinimalMatmulConfig", "(){sOsIsIsIsIsI}",
                "compute_with_storage_grid_size", core_coord(blocks->grid),
                "M_block_size", blocks->m_block,
                "K_block_size", blocks->k_block,
                "N_block_size", blocks->n_block,
                "subblock_h", blocks->subblock_h,
                "subblock_w", blocks->subblock_w);
}

ttm_status ttm_config_sdpa(const ttm_chunks *chunks, ttm_config **result) {
    ENTER(chunks && result);
    RETURN_CALL("SDPAProgramConfig", "(){sOsIsIsO}",
                "compute_with_storage_grid_size", core_coord(chunks->grid),
                "q_chunk_size", chunks->q_chunk,
                "k_chunk_size", chunks->k_chunk,
                "exp_approx_mode", boolean(chunks->exp_approx_mode));
}

void ttm_config_free(ttm_config *config) { release(config); }

ttm_status ttm_matmul(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                      ttm_config *compute, ttm_dtype dtype, ttm_memory memory, ttm_tensor **result) {
    ENTER(a && w && compute && VALID_DTYPE(dtype) && VALID_MEMORY(memory) && result);
    PyObject *keywords = build("{sOsOsOsO}",
                               "program_config", or_none(program),
                               "compute_kernel_config", compute,
                               "dtype", dtype_of(dtype),
                               "memory_config", memory_of(memory));
    if (bias) call(keywords, "update", "(){sO}", "bias", bias);
    RETURN_CALL(bias ? "linear" : "matmul", "(OO)O", a, w, keywords);
}

ttm_status ttm_minimal_matmul(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                              ttm_config *compute, ttm_dtype dtype, ttm_memory memory,
                              ttm_tensor **result) {
    ENTER(a && w && compute && VALID_DTYPE(dtype) && VALID_MEMORY(memory) && result);
    RETURN_CALL("experimental.minimal_matmul", "(OO){sOsOsOsOsO}", a, w,
                "bias_tensor", or_none(bias),
                "config", or_none(program),
                "compute_kernel_config", compute,
                "dtype", dtype_of(dtype),
                "memory_config", memory_of(memory));
}

ttm_status ttm_sdpa(ttm_tensor *q, ttm_tensor *k, ttm_tensor *v, ttm_tensor *mask, float scale,
                    ttm_config *program, ttm_config *compute, ttm_memory memory,
                    ttm_tensor **result) {
    ENTER(q && k && v && program && compute && VALID_MEMORY(memory) && result);
    RETURN_CALL("transformer.scaled_dot_product_attention", "(OOO){sOsOsdsOsOsO}", q, k, v,
                "attn_mask", or_none(mask),
                "is_causal", boolean(false),
                "scale", (double)scale,
                "program_config", program,
                "compute_kernel_config", compute,
                "memory_config", memory_of(memory));
}

ttm_status ttm_layer_norm(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                          ttm_config *compute, ttm_tensor **result) {
    ENTER(x && compute && result);
    RETURN_CALL("layer_norm", "(O){sdsOsOsO}", x,
                "epsilon", (double)epsilon,
                "weight", or_none(weight),
                "bias", or_none(bias),
                "compute_kernel_config", compute);
}

ttm_status ttm_add(ttm_tensor *a, ttm_tensor *b, ttm_tensor **result) {
    ENTER(a && b && result);
    RETURN_CALL("add", "(OO){}", a, b);
}

ttm_status ttm_gelu_tanh(ttm_tensor *x, ttm_tensor **result) {
    ENTER(x && result);
    RETURN_CALL("gelu", "(O){sO}", x, "variant", get(py.ttnn, "GeluVariant.Tanh"));
}

ttm_status ttm_typecast(ttm_tensor *x, ttm_dtype dtype, ttm_tensor **result) {
    ENTER(x && VALID_DTYPE(dtype) && result);
    RETURN_CALL("typecast", "(OO){}", x, dtype_of(dtype));
}

ttm_status ttm_reshape(ttm_tensor *x, const ttm_dims *shape, ttm_tensor **result) {
    ENTER(x && VALID_DIMS(shape) && result);
    RETURN_CALL("reshape", "(OO){}", x, dims_list(shape));
}

ttm_status ttm_permute(ttm_tensor *x, const ttm_dims *order, ttm_tensor **result) {
    ENTER(x && VALID_DIMS(order) && result);
    RETURN_CALL("permute", "(OO){}", x, dims_list(order));
}

ttm_status ttm_slice(ttm_tensor *x, const ttm_dims *start, const ttm_dims *end, ttm_tensor **result) {
    ENTER(x && VALID_DIMS(start) && VALID_DIMS(end) && result);
    RETURN_CALL("slice", "(OOO){}", x, dims_list(start), dims_list(end));
}

ttm_status ttm_concat(ttm_tensor *const *parts, size_t count, uint32_t axis, ttm_tensor **result) {
    ENTER(parts && count && result);
    PyObject *list = build("[]");
    for (size_t index = 0; index < count; index++) append(list, or_none(parts[index]));
    RETURN_CALL("concat", "(O){sI}", list, "dim", axis);
}

ttm_status ttm_create_qkv_heads(ttm_tensor *x, uint32_t heads, ttm_tensor *results[3]) {
    ENTER(x && heads && results);
    PyObject *all = call(py.ttnn, "experimental.nlp_create_qkv_heads", "(O){sIsIsO}", x,
                         "num_heads", heads,
                         "num_kv_heads", heads,
                         "transpose_k_heads", boolean(false));
    PyObject *parts[3] = {item(all, 0), item(all, 1), item(all, 2)};
    for (size_t index = 0; index < 3; index++) results[index] = owned(parts[index]);
    return leave(TTM_REFUSED);
}

ttm_status ttm_concat_heads(ttm_tensor *x, ttm_tensor **result) {
    ENTER(x && result);
    RETURN_CALL("experimental.nlp_concat_heads", "(O){}", x);
}
