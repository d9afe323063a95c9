/* Devices and their traces. */
#include <stdio.h>

#include "python.h"

static ttm_xy xy_of(PyObject *pair) {
    return (ttm_xy){(uint32_t)number(get(pair, "x")), (uint32_t)number(get(pair, "y"))};
}

ttm_status ttm_device_open(const ttm_device_options *options, ttm_device **result) {
    ENTER(options && result);
    unsigned long long l1_small = options->l1_small_size, trace_region = options->trace_region_size;
    PyObject *keywords = build("{sIsKsK}", "device_id", options->device_id, "l1_small_size",
                               l1_small, "trace_region_size", trace_region);
    if (options->num_command_queues != 1) {
        call(keywords, "update", "(){sI}", "num_command_queues", options->num_command_queues);
    }
    if (options->worker_l1_size) {
        unsigned long long worker_l1 = options->worker_l1_size;
        call(keywords, "update", "(){sK}", "worker_l1_size", worker_l1);
    }
    HAND_OUT(result, call(py.ttnn, "open_device", "()O", keywords), TTM_FAILED);
}

ttm_status ttm_device_enable_program_cache(ttm_device *device) {
    ENTER(device);
    call((PyObject *)device, "enable_program_cache", "(){}");
    return leave(TTM_FAILED);
}

ttm_status ttm_device_describe(ttm_device *device, ttm_device_info *result) {
    ENTER(device && result);
    PyObject *object = (PyObject *)device;
    snprintf(result->arch, sizeof result->arch, "%s", text(call(object, "arch", "(){}")));
    result->compute_grid = xy_of(call(object, "compute_with_storage_grid_size", "(){}"));
    result->dram_grid = xy_of(call(object, "dram_grid_size", "(){}"));
    return leave(TTM_FAILED);
}

ttm_status ttm_device_dram_workers(ttm_device *device, uint32_t noc, ttm_dram_workers *result) {
    ENTER(device && noc <= 1 && result);
    PyObject *cores = call((PyObject *)device, "get_optimal_dram_bank_to_logical_worker_assignment",
                           "(O){}", get(py.ttnn, noc ? "NOC.NOC_1" : "NOC.NOC_0"));
    size_t count = length(cores);
    result->count = count < TTM_MAX_DRAM_BANKS ? (uint32_t)count : TTM_MAX_DRAM_BANKS;
    for (uint32_t bank = 0; bank < result->count; bank++) {
        result->cores[bank] = xy_of(item(cores, bank));
    }
    return leave(TTM_FAILED);
}

ttm_status ttm_device_synchronize(ttm_device *device) {
    ENTER(device);
    call(py.ttnn, "synchronize_device", "(O){}", device);
    return leave(TTM_FAILED);
}

ttm_status ttm_device_close(ttm_device *device) {
    ENTER(device);
    call(py.ttnn, "close_device", "(O){}", keep((PyObject *)device));
    return leave(TTM_FAILED);
}

ttm_status ttm_trace_begin(ttm_device *device, ttm_trace **result) {
    ENTER(device && result);
    HAND_OUT(result, call(py.ttnn, "begin_trace_capture", "(O){si}", device, "cq_id", 0), TTM_FAILED);
}

ttm_status ttm_trace_end(ttm_device *device, ttm_trace *trace) {
    ENTER(device && trace);
    call(py.ttnn, "end_trace_capture", "(OO){si}", device, trace, "cq_id", 0);
    return leave(TTM_REFUSED);
}

ttm_status ttm_trace_execute(ttm_device *device, ttm_trace *trace) {
    ENTER(device && trace);
    call(py.ttnn, "execute_trace", "(OO){sisO}", device, trace, "cq_id", 0, "blocking",
         boolean(false));
    return leave(TTM_FAILED);
}

ttm_status ttm_trace_release(ttm_device *device, ttm_trace *trace) {
    ENTER(device && trace);
    call(py.ttnn, "release_trace", "(OO){}", device, keep((PyObject *)trace));
    return leave(TTM_FAILED);
}
