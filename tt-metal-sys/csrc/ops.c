/* Operations: each is one call into ttnn. Where two functions offer one operation, they share it. */
#include "python.h"

static ttm_status linear(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                         ttm_config *compute, ttm_config *activation, ttm_config *core_grid,
                         ttm_format format, void *memory, ttm_tensor **result) {
    PyObject *keywords = build("{sOsOsOsOsOsO}",
                               "program_config", or_none(program),
                               "compute_kernel_config", compute,
                               "activation", or_none(activation),
                               "core_grid", or_none(core_grid),
                               "dtype", format_of(format),
                               "memory_config", or_none(memory));
    if (bias) call(keywords, "update", "(){sO}", "bias", bias);
    RETURN_CALL(bias ? "linear" : "matmul", "(OO)O", a, w, keywords);
}

ttm_status ttm_linear(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                      ttm_config *compute, ttm_config *activation, ttm_config *core_grid,
                      ttm_format format, ttm_config *memory, ttm_tensor **result) {
    ENTER(a && w && compute && VALID_FORMAT(format) && result);
    return linear(a, w, bias, program, compute, activation, core_grid, format, memory, result);
}

ttm_status ttm_matmul(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                      ttm_config *compute, ttm_dtype dtype, ttm_memory memory, ttm_tensor **result) {
    ENTER(a && w && compute && VALID_DTYPE(dtype) && VALID_MEMORY(memory) && result);
    return linear(a, w, bias, program, compute, NULL, NULL, (ttm_format)dtype, memory_of(memory), result);
}

static ttm_status minimal(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                          ttm_config *compute, ttm_config *activation, ttm_format format,
                          void *memory, ttm_tensor **result) {
    RETURN_CALL("experimental.minimal_matmul", "(OO){sOsOsOsOsOsO}", a, w,
                "bias_tensor", or_none(bias),
                "config", or_none(program),
                "compute_kernel_config", compute,
                "fused_activation", or_none(activation),
                "dtype", format_of(format),
                "memory_config", or_none(memory));
}

ttm_status ttm_minimal_linear(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                              ttm_config *compute, ttm_config *activation, ttm_format format,
                              ttm_config *memory, ttm_tensor **result) {
    ENTER(a && w && compute && VALID_FORMAT(format) && result);
    return minimal(a, w, bias, program, compute, activation, format, memory, result);
}

ttm_status ttm_minimal_matmul(ttm_tensor *a, ttm_tensor *w, ttm_tensor *bias, ttm_config *program,
                              ttm_config *compute, ttm_dtype dtype, ttm_memory memory,
                              ttm_tensor **result) {
    ENTER(a && w && compute && VALID_DTYPE(dtype) && VALID_MEMORY(memory) && result);
    return minimal(a, w, bias, program, compute, NULL, (ttm_format)dtype, memory_of(memory), result);
}

static ttm_status attention(ttm_tensor *q, ttm_tensor *k, ttm_tensor *v, ttm_tensor *mask,
                            bool is_causal, float scale, ttm_config *program, ttm_config *compute,
                            void *memory, ttm_tensor **result) {
    RETURN_CALL("transformer.scaled_dot_product_attention", "(OOO){sOsOsdsOsOsO}", q, k, v,
                "attn_mask", or_none(mask),
                "is_causal", boolean(is_causal),
                "scale", (double)scale,
                "program_config", program,
                "compute_kernel_config", compute,
                "memory_config", or_none(memory));
}

ttm_status ttm_attention(ttm_tensor *q, ttm_tensor *k, ttm_tensor *v, ttm_tensor *mask, bool is_causal,
                         float scale, ttm_config *program, ttm_config *compute, ttm_config *memory,
                         ttm_tensor **result) {
    ENTER(q && k && v && program && compute && result);
    return attention(q, k, v, mask, is_causal, scale, program, compute, memory, result);
}

ttm_status ttm_sdpa(ttm_tensor *q, ttm_tensor *k, ttm_tensor *v, ttm_tensor *mask, float scale,
                    ttm_config *program, ttm_config *compute, ttm_memory memory,
                    ttm_tensor **result) {
    ENTER(q && k && v && program && compute && VALID_MEMORY(memory) && result);
    return attention(q, k, v, mask, false, scale, program, compute, memory_of(memory), result);
}

static ttm_status norm(const char *name, ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias,
                       float epsilon, ttm_config *compute, ttm_config *memory, ttm_tensor **result) {
    RETURN_CALL(name, "(O){sdsOsOsOsO}", x,
                "epsilon", (double)epsilon,
                "weight", or_none(weight),
                "bias", or_none(bias),
                "compute_kernel_config", compute,
                "memory_config", or_none(memory));
}

ttm_status ttm_rms_norm(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                        ttm_config *compute, ttm_config *memory, ttm_tensor **result) {
    ENTER(x && compute && result);
    return norm("rms_norm", x, weight, bias, epsilon, compute, memory, result);
}

ttm_status ttm_layer_norm_into(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                               ttm_config *compute, ttm_config *memory, ttm_tensor **result) {
    ENTER(x && compute && result);
    return norm("layer_norm", x, weight, bias, epsilon, compute, memory, result);
}

ttm_status ttm_layer_norm(ttm_tensor *x, ttm_tensor *weight, ttm_tensor *bias, float epsilon,
                          ttm_config *compute, ttm_tensor **result) {
    return ttm_layer_norm_into(x, weight, bias, epsilon, compute, NULL, result);
}

ttm_status ttm_rotary_embedding(ttm_tensor *x, ttm_tensor *cosines, ttm_tensor *sines,
                                ttm_config *compute, ttm_config *memory, ttm_tensor **result) {
    ENTER(x && cosines && sines && compute && result);
    RETURN_CALL("experimental.rotary_embedding", "(OOO){sOsO}", x, cosines, sines,
                "compute_kernel_config", compute,
                "memory_config", or_none(memory));
}

static ttm_status binary(const char *name, ttm_tensor *a, ttm_tensor *b, const ttm_format *format,
                         ttm_config *memory, ttm_tensor **result) {
    RETURN_CALL(name, "(OO){sOsO}", a, b,
                "dtype", or_none(format ? format_of(*format) : NULL),
                "memory_config", or_none(memory));
}

ttm_status ttm_mul(ttm_tensor *a, ttm_tensor *b, const ttm_format *format, ttm_config *memory,
                   ttm_tensor **result) {
    ENTER(a && b && (!format || VALID_FORMAT(*format)) && result);
    return binary("mul", a, b, format, memory, result);
}

ttm_status ttm_add_into(ttm_tensor *a, ttm_tensor *b, const ttm_format *format, ttm_config *memory,
                        ttm_tensor **result) {
    ENTER(a && b && (!format || VALID_FORMAT(*format)) && result);
    return binary("add", a, b, format, memory, result);
}

ttm_status ttm_add(ttm_tensor *a, ttm_tensor *b, ttm_tensor **result) {
    return ttm_add_into(a, b, NULL, NULL, result);
}

ttm_status ttm_activate(ttm_tensor *x, ttm_activation activation, ttm_config *memory,
                        ttm_tensor **result) {
    static const char *const gelus[] = {
        [TTM_GELU] = "Accurate", [TTM_GELU_APPROX] = "FastLut", [TTM_GELU_TANH] = "Tanh"};
    ENTER(x && VALID_ACTIVATION(activation) && result);
    if (gelus[activation]) {
        RETURN_CALL("gelu", "(O){sOsO}", x,
                    "variant", get(get(py.ttnn, "GeluVariant"), gelus[activation]),
                    "memory_config", or_none(memory));
    }
    RETURN_CALL(activation == TTM_RELU ? "relu" : "silu", "(O){sO}", x, "memory_config", or_none(memory));
}

ttm_status ttm_gelu_tanh(ttm_tensor *x, ttm_tensor **result) {
    return ttm_activate(x, TTM_GELU_TANH, NULL, result);
}

ttm_status ttm_typecast_into(ttm_tensor *x, ttm_format format, ttm_config *memory,
                             ttm_tensor **result) {
    ENTER(x && VALID_FORMAT(format) && result);
    RETURN_CALL("typecast", "(OO){sO}", x, format_of(format), "memory_config", or_none(memory));
}

ttm_status ttm_typecast(ttm_tensor *x, ttm_dtype dtype, ttm_tensor **result) {
    if (!VALID_DTYPE(dtype)) return fail(TTM_MISUSE, "ttm_typecast needs a ttm_dtype");
    return ttm_typecast_into(x, (ttm_format)dtype, NULL, result);
}

ttm_status ttm_to_memory_config(ttm_tensor *x, ttm_config *memory, ttm_tensor **result) {
    ENTER(x && memory && result);
    RETURN_CALL("to_memory_config", "(OO){}", x, memory);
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

ttm_status ttm_create_qkv_heads_into(ttm_tensor *x, uint32_t heads, uint32_t kv_heads,
                                     ttm_config *memory, ttm_tensor *results[3]) {
    ENTER(x && heads && kv_heads && results);
    PyObject *all = call(py.ttnn, "experimental.nlp_create_qkv_heads", "(O){sIsIsOsO}", x,
                         "num_heads", heads,
                         "num_kv_heads", kv_heads,
                         "transpose_k_heads", boolean(false),
                         "memory_config", or_none(memory));
    PyObject *parts[3] = {item(all, 0), item(all, 1), item(all, 2)};
    for (size_t index = 0; index < 3; index++) results[index] = owned(parts[index]);
    return leave(TTM_REFUSED);
}

ttm_status ttm_create_qkv_heads(ttm_tensor *x, uint32_t heads, ttm_tensor *results[3]) {
    return ttm_create_qkv_heads_into(x, heads, heads, NULL, results);
}

ttm_status ttm_concat_heads_into(ttm_tensor *x, ttm_config *memory, ttm_tensor **result) {
    ENTER(x && result);
    RETURN_CALL("experimental.nlp_concat_heads", "(O){sO}", x, "memory_config", or_none(memory));
}

ttm_status ttm_concat_heads(ttm_tensor *x, ttm_tensor **result) {
    return ttm_concat_heads_into(x, NULL, result);
}
