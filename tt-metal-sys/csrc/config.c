/* Configs: each is one of ttnn's objects. */
#include <stdio.h>

#include "python.h"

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
                               bool flag_value, ttm_config *activation, ttm_config **result) {
    RETURN_CALL(class, "(){sOsIsIsIsIsIsIsIsOsOsO}",
                "compute_with_storage_grid_size", core_coord(blocks->grid),
                "in0_block_w", blocks->in0_block_w,
                "out_subblock_h", blocks->out_subblock_h,
                "out_subblock_w", blocks->out_subblock_w,
                "out_block_h", blocks->out_block_h,
                "out_block_w", blocks->out_block_w,
                "per_core_M", blocks->per_core_m,
                "per_core_N", blocks->per_core_n,
                "fuse_batch", boolean(blocks->fuse_batch),
                "fused_activation", or_none(activation),
                flag, boolean(flag_value));
}

ttm_status ttm_config_mcast2d_fused(const ttm_mcast *blocks, bool transpose_mcast,
                                    ttm_config *activation, ttm_config **result) {
    ENTER(blocks && result);
    return mcast_config("MatmulMultiCoreReuseMultiCastProgramConfig", blocks, "transpose_mcast",
                        transpose_mcast, activation, result);
}

ttm_status ttm_config_mcast1d_fused(const ttm_mcast *blocks, bool mcast_in0, ttm_config *activation,
                                    ttm_config **result) {
    ENTER(blocks && result);
    return mcast_config("MatmulMultiCoreReuseMultiCast1DProgramConfig", blocks, "mcast_in0",
                        mcast_in0, activation, result);
}

ttm_status ttm_config_mcast2d(const ttm_mcast *blocks, bool transpose_mcast, ttm_config **result) {
    return ttm_config_mcast2d_fused(blocks, transpose_mcast, NULL, result);
}

ttm_status ttm_config_mcast1d(const ttm_mcast *blocks, bool mcast_in0, ttm_config **result) {
    return ttm_config_mcast1d_fused(blocks, mcast_in0, NULL, result);
}

ttm_status ttm_config_dram_sharded(uint32_t in0_block_w, uint32_t per_core_m, uint32_t per_core_n,
                                   ttm_config *activation, ttm_config **result) {
    ENTER(result);
    RETURN_CALL("MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig", "(){sIsIsIsO}",
                "in0_block_w", in0_block_w,
                "per_core_M", per_core_m,
                "per_core_N", per_core_n,
                "fused_activation", or_none(activation));
}

ttm_status ttm_config_reuse(ttm_xy grid, uint32_t in0_block_w, uint32_t out_subblock_h,
                            uint32_t out_subblock_w, uint32_t per_core_m, uint32_t per_core_n,
                            ttm_config **result) {
    ENTER(result);
    RETURN_CALL("MatmulMultiCoreReuseProgramConfig", "(){sOsIsIsIsIsI}",
                "compute_with_storage_grid_size", core_coord(grid),
                "in0_block_w", in0_block_w,
                "out_subblock_h", out_subblock_h,
                "out_subblock_w", out_subblock_w,
                "per_core_M", per_core_m,
                "per_core_N", per_core_n);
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

ttm_status ttm_config_interleaved(ttm_memory memory, ttm_config **result) {
    ENTER(VALID_MEMORY(memory) && result);
    HAND_OUT(result, memory_of(memory), TTM_FAILED);
}

ttm_status ttm_config_sharded(ttm_memory memory, ttm_sharding sharding, const ttm_xy *grid,
                              uint32_t height, uint32_t width, bool col_major, ttm_config **result) {
    static const char *const layouts[] = {"WIDTH_SHARDED", "HEIGHT_SHARDED", "BLOCK_SHARDED"};
    ENTER(VALID_MEMORY(memory) && (unsigned)sharding <= TTM_BLOCK_SHARDED &&
          (!grid || (grid->x && grid->y && height && width)) && result);
    PyObject *layout = get(get(py.ttnn, "TensorMemoryLayout"), layouts[sharding]);
    PyObject *buffer = get(py.ttnn, memory == TTM_L1 ? "BufferType.L1" : "BufferType.DRAM");
    if (!grid) RETURN_CALL("MemoryConfig", "(OO){}", layout, buffer);

    ttm_xy first = {0, 0}, last = {grid->x - 1, grid->y - 1};
    PyObject *range = call(py.ttnn, "CoreRange", "(OO){}", core_coord(first), core_coord(last));
    PyObject *cores = call(py.ttnn, "CoreRangeSet", "([O]){}", range);
    PyObject *order = get(get(py.ttnn, "ShardOrientation"), col_major ? "COL_MAJOR" : "ROW_MAJOR");
    PyObject *shards = call(py.ttnn, "ShardSpec", "(O[II]O){}", cores, height, width, order);
    RETURN_CALL("MemoryConfig", "(OOO){}", layout, buffer, shards);
}

ttm_status ttm_config_activation(ttm_activation activation, ttm_config **result) {
    static const char *const names[] = {"RELU", "SILU", "GELU", "GELU", "GELU_TANH"};
    ENTER(VALID_ACTIVATION(activation) && result);
    PyObject *type = get(get(py.ttnn, "UnaryOpType"), names[activation]);
    if (activation == TTM_GELU || activation == TTM_GELU_APPROX) {
        RETURN_CALL("UnaryWithParam", "(Od){}", type, (double)(activation == TTM_GELU_APPROX));
    }
    RETURN_CALL("UnaryWithParam", "(O){}", type);
}

ttm_status ttm_config_core_grid(ttm_xy grid, ttm_config **result) {
    ENTER(grid.x && grid.y && result);
    RETURN_CALL("CoreGrid", "(){sIsI}", "x", grid.x, "y", grid.y);
}

ttm_status ttm_config_describe(ttm_config *config, char *result, size_t capacity) {
    ENTER(config && result && capacity);
    snprintf(result, capacity, "%s", text((PyObject *)config));
    return leave(TTM_FAILED);
}

void ttm_config_free(ttm_config *config) { release(config); }
