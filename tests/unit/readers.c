#include "readers.h"

#include <string.h>

static const char kernels_for_targets[] =
    "kernel k(a: i8[4, 16], b: i8[16, 8], c: f32[9]) -> (d: i32[4, 8], e: f32[9]) {\n"
    "  d[i, j] = sum[r < 16](i32(a[i, r]) * i32(b[r, j]))\n"
    "  e[n] = c[n] * c[n]\n"
    "}\n";

typedef struct Setup {
    const char *target;
    int threads;
    int workspace_limit_bytes; /* 0: none */
} Setup;

static const Setup setups[SETUP_COUNT] = {
    {"c", 1, 0},         {"c", 1, 1024},       {"x86-64-v4-vnni", 2, 0}, {"x86-64-v3", 1, 0},
    {"cortex-m4", 1, 0}, {"cortex-m55", 1, 0}, {"gemmini", 1, 0},        {"vta", 1, 0},
};

static TnStatus set_up(TnOptions *options, const Setup *setup)
{
    TnStatus status = tn_set_target(options, setup->target);
    if (!status)
        status = tn_set_threads(options, setup->threads);
    if (!status && setup->workspace_limit_bytes)
        status = tn_set_workspace_limit(options, setup->workspace_limit_bytes);
    return status ? status : tn_set_io_in_workspace(options, setup->workspace_limit_bytes);
}

static TnStatus read_array(TnContext *context, const char *path)
{
    const TnTensor *tensor;
    TnStatus status = tn_tensor_load(context, path, &tensor);
    if (!status)
        tn_tensor_element(tensor, tn_tensor_elements(tensor) - 1);
    return status;
}

static TnStatus read_target(TnOptions *options, const char *path, TnModel **model)
{
    TnStatus status = tn_set_target(options, path);
    return status ? status : tn_compile_text(options, "k.tn", kernels_for_targets, TN_STAGE_LOWERED, model);
}

/* Most of the fuzzer's inputs are refused, in less time than it takes to read a large target. */
static TnStatus read_model(TnOptions *options, const char *path, const Setup *setup, TnModel **model)
{
    TnStatus status = tn_set_target(options, "c");
    if (!status)
        status = tn_compile_file(options, path, TN_STAGE_GRAPH, model);
    if (!status)
        status = set_up(options, setup);
    return status ? status : tn_compile_file(options, path, TN_STAGE_LOWERED, model);
}

TnStatus read_and_build(TnContext *context, const char *path, int setup, const char *folder)
{
    const char *ending = strrchr(path, '.'), *text;
    if (ending && (!strcmp(ending, ".npy") || !strcmp(ending, ".npz")))
        return read_array(context, path);
    TnOptions *options = tn_options_create(context);
    TnModel *model = NULL;
    TnStatus status = ending && !strcmp(ending, ".target") ? read_target(options, path, &model)
                                                           : read_model(options, path, &setups[setup], &model);
    if (!status)
        status = tn_model_print(model, &text);
    return status ? status : tn_model_build(model, TN_EMIT_C, folder);
}
