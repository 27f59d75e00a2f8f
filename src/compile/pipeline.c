/* The pipeline: one table of passes, and the loop that runs, checks and times them. A pass takes the whole graph, or
 * else one kernel at a time. */
#include "compile/passes.h"
#include "device/passes.h"
#include "graph/verify.h"
#include "ir/verify.h"
#include "lower/passes.h"

typedef struct PassRow {
    const char *name;
    Stage stage; /* the first that needs it */
    const char *summary;
    Pass *on_graph;
    LowerPass *on_kernel;
    DevicePass *on_device_kernel;
} PassRow;

/* clang-format off */
static const PassRow passes[] = {
    {"import",           STAGE_GRAPH,     "Read the file", .on_graph = NULL}, /* its callers do that */
    {"overlay",          STAGE_GRAPH,     "Lay the files of --with over the graph", .on_graph = lay_over},
    {"check-kernels",    STAGE_GRAPH,     "Check the user's own kernels", .on_graph = check_user_kernels},

    {"upsampling",       STAGE_LOOPS,     "Find repeated rows; for an accelerator, make transposed convolutions plain", .on_graph = choose_upsampling},
    {"pools",            STAGE_LOOPS,     "Take a large window's maximum along its rows, and then down them", .on_graph = separate_pools},
    {"tabulate",         STAGE_LOOPS,     "Turn functions of one byte into tables", .on_graph = tabulate_byte_functions},
    {"unsigned",         STAGE_LOOPS,     "Keep bytes unsigned or signed, as the dot products want them", .on_graph = prefer_unsigned_data},
    {"define",           STAGE_LOOPS,     "Give operators their kernels, and fold constants", .on_graph = define_layers},
    {"weights",          STAGE_LOOPS,     "Round the constants of products as --weights asks", .on_graph = narrow_weights},
    {"widen",            STAGE_LOOPS,     "Widen stored weights where they are read", .on_graph = widen_in_place},
    {"positions",        STAGE_LOOPS,     "Put a check before each layer that uses data as positions", .on_graph = check_positions},
    {"sums",             STAGE_LOOPS,     "Make one statement of a reduction that is spelt out in steps", .on_graph = join_reductions},
    {"rows",             STAGE_LOOPS,     "Take stages that work on rows through one row at a time", .on_graph = merge_rows},
    {"winograd",         STAGE_LOOPS,     "Use Winograd's algorithm for the convolutions that it suits", .on_graph = use_winograd},
    {"padding",          STAGE_LOOPS,     "Skip the padding of a window, or copy the data with it", .on_graph = choose_padding},
    {"zero-points",      STAGE_LOOPS,     "Fold the data's zero point into the bias", .on_graph = fold_zero_points},
    {"input-copies",     STAGE_LOOPS,     "Beside an accelerator that scales, convert and pad the input in one pass", .on_graph = join_input_copies},
    {"requantize",       STAGE_LOOPS,     "Let an accelerator that scales its sums round them", .on_graph = round_on_device},
    {"shifts",           STAGE_LOOPS,     "Let an accelerator that shifts its sums round them", .on_graph = shift_before_fusion},
    {"replace",          STAGE_LOOPS,     "Fit in the user's replacements", .on_graph = replace_before_fusion},
    {"fuse",             STAGE_LOOPS,     "Fuse elementwise layers into their producers", .on_graph = fuse_layers},
    {"shifts-again",     STAGE_LOOPS,     "The same for the layers that end in an addition", .on_graph = shift_after_fusion},
    {"attention",        STAGE_LOOPS,     "Take blocks of rows through two products and the layers between them", .on_graph = join_attention},
    {"join-moves",       STAGE_LOOPS,     "Read through layers that only move elements", .on_graph = join_moves},
    {"caches",           STAGE_LOOPS,     "Give state that grows its room, and the layout that its readers want", .on_graph = place_caches},
    {"round-data",       STAGE_LOOPS,     "Multiply stored weights as integers, by rounding the data", .on_graph = round_data},
    {"layouts",          STAGE_LOOPS,     "Give tensors the planes and borders that an accelerator wants", .on_graph = choose_layouts},
    {"replace-whole",    STAGE_LOOPS,     "Fit in the replacements of whole, fused layers", .on_graph = replace_after_fusion},
    {"positions-again",  STAGE_LOOPS,     "The same for the replacements", .on_graph = check_positions},
    {"small-weights",    STAGE_LOOPS,     "Find the weights that are small enough for a faster dot product", .on_graph = bound_weights},
    {"settle",           STAGE_LOOPS,     "Check the definitions, and count their work", .on_graph = settle_definitions},

    {"share-kernels",    STAGE_SCHEDULED, "Make operands of the numbers in which many layers differ", .on_graph = numbers_to_operands},
    {"in-place",         STAGE_SCHEDULED, "Leave out the copies of concatenations and slices", .on_graph = place_copies},
    {"schedule",         STAGE_SCHEDULED, "Apply the user's, tuned or automatic schedules", .on_graph = schedule_layers},

    {"hoist",            STAGE_LOWERED,   "Evaluate the stages that read only constants", .on_graph = hoist_constants},
    {"bound-constants",  STAGE_LOWERED,   "Find the ranges of integer constants", .on_graph = bound_constants},
    {"forget-controls",  STAGE_LOWERED,   "Drop the device controls of a kernel that was lowered before", .on_device_kernel = device_forget_controls},
    {"reductions",       STAGE_LOWERED,   "Take reductions apart into accumulators", .on_kernel = lower_reductions},
    {"skipped-terms",    STAGE_LOWERED,   "Leave out the terms that add nothing", .on_kernel = lower_skipped_terms},
    {"loops",            STAGE_LOWERED,   "Cut off tails, unroll, and call instructions", .on_kernel = lower_loops},
    {"device-select",    STAGE_LOWERED,   "Choose the device's instructions", .on_device_kernel = device_select},
    {"device-stage",     STAGE_LOWERED,   "Copy operands to where the device can reach them", .on_device_kernel = device_stage},
    {"dead-buffers",     STAGE_LOWERED,   "Drop the buffers that nothing reads", .on_kernel = lower_dead_buffers},
    {"constants-once",   STAGE_LOWERED,   "Read once the constants that the rows of a tile share", .on_kernel = lower_repeated_constants},
    {"registers",        STAGE_LOWERED,   "Keep small buffers in registers", .on_kernel = lower_registers},
    {"dead-registers",   STAGE_LOWERED,   "Drop the registers that nothing reads", .on_kernel = lower_dead_buffers},
    {"borders",          STAGE_LOWERED,   "Let the rows of a padded image share their borders", .on_kernel = lower_shared_borders},
    {"place-buffers",    STAGE_LOWERED,   "Give local buffers their memories and offsets", .on_kernel = lower_memory},
    {"device-order",     STAGE_LOWERED,   "Derive tokens and fences", .on_device_kernel = device_order},
    {"device-configure", STAGE_LOWERED,   "Insert configuration writes", .on_device_kernel = device_configure},
    {"device-bracket",   STAGE_LOWERED,   "Start and finish the device around a kernel", .on_device_kernel = device_bracket},
    {"vectors",          STAGE_LOWERED,   "Choose the code of each vector loop", .on_kernel = lower_vectors},
    {"check-lowered",    STAGE_LOWERED,   "Check the lowered kernels, and count what is offloaded", .on_graph = check_lowered_layers},
    {"plan-memory",      STAGE_LOWERED,   "Plan the workspace, within its limits", .on_graph = fit_workspace},
};
/* clang-format on */

int pass_count(void)
{
    return COUNT_OF(passes);
}

PassInfo pass_info(int pass)
{
    return (PassInfo){passes[pass].name, passes[pass].summary, passes[pass].stage};
}

bool pass_chooses_vectors(int pass)
{
    return passes[pass].on_kernel == lower_vectors;
}

int stage_last_pass(Stage stage)
{
    int count = 0;
    while (count < COUNT_OF(passes) && passes[count].stage <= stage)
        count++;
    return count - 1;
}

static const Proc *run_on_kernel(Context *cx, const PassRow *pass, const Proc *proc, const LowerOptions *options)
{
    if (proc->sizes.count) {
        const char *size = proc->sizes.items[0]->name;
        cx_fail_at(cx, proc->location, "the size %s of %s has no value; give it one with --dim %s=...", size,
                   proc->name, size);
        return proc;
    }
    cx->blame = proc->location;
    if (pass->on_device_kernel)
        return pass->on_device_kernel(cx, proc, options->target);
    return pass->on_kernel ? pass->on_kernel(cx, proc, options) : proc;
}

const Proc *lower_kernel(Context *cx, const Proc *proc, const LowerOptions *options)
{
    Location blame = cx->blame;
    for (int i = 0; i < COUNT_OF(passes) && !cx->failed; i++)
        proc = run_on_kernel(cx, &passes[i], proc, options);
    verify_proc(cx, proc);
    cx->blame = blame;
    return cx->failed ? NULL : proc;
}

static bool run_on_layers(Context *cx, const PassRow *pass, Graph *graph, const LowerOptions *options)
{
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        const Proc *before = layer->lowered.proc ? layer->lowered.proc : layer->lowered.hoisted;
        LowerOptions own = *options;
        own.remarks = &layer->remarks;
        layer->lowered.proc =
            layer->lowered.twin ? layer->lowered.twin->lowered.proc : run_on_kernel(cx, pass, before, &own);
        if (layer->lowered.twin && pass->on_kernel == lower_vectors)
            remarks_add_all(cx, &layer->remarks, layer->lowered.twin->remarks);
        if (cx_should_stop(cx))
            return blame_layer(cx, graph, layer);
    }
    return true;
}

Graph *run_passes(Context *cx, Graph *graph, const CompileOptions *options, int first, int last)
{
    Map verified = {0};
    for (int i = first; graph && i <= last && !cx_should_stop(cx); i++) {
        const PassRow *pass = &passes[i];
        cx->blame = (Location){0};
        if (pass->stage > STAGE_GRAPH && !graph->outputs.count) /* such a kernel can still be scheduled and printed */
            cx_fail(cx, "`%s` has no output: it writes none of its parameters", graph->name);
        if (cx->failed)
            break;
        if (pass->on_graph && !pass->on_graph(cx, graph, options))
            break;
        if ((pass->on_kernel || pass->on_device_kernel) && !run_on_layers(cx, pass, graph, &options->lower))
            break;
        if (options->on_pass)
            options->on_pass(options->on_pass_user, pass->name);
        cx->blame = (Location){0};
        if (TENON_VERIFY_PASSES && !cx->failed && !graph_verify(cx, graph, &verified) && !cx_lacks_memory(cx))
            cx_fail(cx, "internal error after the pass `%s`: %s", pass->name, cx_take_error(cx));
    }
    cx->blame = (Location){0};
    return cx->failed ? NULL : graph;
}
