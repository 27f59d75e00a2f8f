/* The rewrites as passes: which layers may have them, and whether they may use fast algorithms. */
#include "rewrite/rewrite.h"
#include "compile/passes.h"
#include "graph/interpret.h"
#include "graph/macs.h"
#include "ir/walk.h"
#include "ops/operator.h"
#include "plan/rules.h"
#include "rewrite/widening.h"
#include "schedule/lines/lines.h"

#include <string.h>

static const char *reason_for_plain_algorithms(const CompileOptions *options)
{
    const Target *target = options->lower.target;
    if (options->lower.strict_fp)
        return "--strict-fp rules it out";
    if (!target->l2_bytes || !target->vector_bytes)
        return "it pays only with vectors and a second-level cache";
    return options->keeps_all_plain ? "the workspace would exceed its limit" : NULL;
}

bool allows_fast_algorithms(const CompileOptions *options)
{
    return !reason_for_plain_algorithms(options);
}

bool schedule_asks_for_rewrites(CommandList steps)
{
    return steps.count && !strcmp(steps.items[0].name, "rewrite") && !steps.items[0].args.count &&
           !steps.items[0].results.count;
}

/* A schedule, the user's or a tuned one, is for the user's kernel as it is written, unless it says otherwise. */
static bool may_rewrite(Context *cx, Layer *layer, const CompileOptions *options)
{
    const Proc *kernel = layer->kernel;
    if (layer->op)
        return layer->op->properties & OPERATOR_CONVOLUTION;
    StmtList stores = stmt_find_all(cx, kernel->body, STMT_STORE);
    if (kernel->sizes.count || kernel->is_whole || kernel->is_speculative || stores.count > MAX_STORES_FOR_RULES ||
        kernel_is_scheduled(cx, kernel))
        return false;
    if (layer->has_schedule || layer->replacement)
        return schedule_asks_for_rewrites(layer->schedule);
    return !options->keeps_all_plain && !map_get_name(&options->plain_layers, layer->name) &&
           !(options->tuned_scripts.count &&
             map_get_name(&options->tuned_scripts, compile_tuning_key(cx, layer, &options->lower)));
}

static Rewriting rewriting_of(Context *cx, Layer *layer, const CompileOptions *options)
{
    Rewriting rewriting = {cx,
                           layer,
                           options->lower.target,
                           options->lower.strict_fp,
                           reason_for_plain_algorithms(options),
                           options->keeps_all_plain || map_get_name(&options->plain_layers, layer->name),
                           layer->has_schedule && !schedule_asks_for_rewrites(layer->schedule)};
    if (!rewriting.why_plain && rewriting.keeps_small)
        rewriting.why_plain = "the workspace would exceed its limit";
    if (!rewriting.why_plain && layer->op && layer->replacement)
        rewriting.why_plain = "a replacement stands for the plain sum";
    cx->blame = layer->location;
    return rewriting;
}

static void note_rewrite(Context *cx, Layer *layer, const Layer *before)
{
    if (!layer->op && !layer->as_written)
        layer->as_written = cx_copy(cx, before, sizeof *before);
    if (!layer->macs) /* as it is usually counted */
        layer->macs = kernel_count_macs(cx, before->kernel);
}

static bool rewrite_kernels(Context *cx, Graph *graph, const CompileOptions *options, KernelRewrite *rewrite)
{
    vec_each (layer, graph->layers) {
        if (!may_rewrite(cx, *layer, options))
            continue;
        Rewriting rewriting = rewriting_of(cx, *layer, options);
        Layer before = **layer;
        if (rewrite(&rewriting))
            note_rewrite(cx, *layer, &before);
    }
    return !cx->failed;
}

static bool rewrite_sums(Context *cx, Graph *graph, const CompileOptions *options, SumRewrite *rewrite)
{
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (!may_rewrite(cx, layer, options))
            continue;
        Rewriting rewriting = rewriting_of(cx, layer, options);
        Layer before = *layer;
        for (int i = 0; i < stmt_count(before.kernel->body) && !cx->failed; i++) {
            ProductSum sum;
            const Stmt *stage = stmt_at(before.kernel->body, i);
            if (!stmt_contains(layer->kernel->body, stage) || !sum_read(cx, layer, stage, &sum) ||
                (!layer->op && options->lower.strict_fp && type_is_float(sum.reduce->type)) ||
                !rewrite(&rewriting, &sum))
                continue;
            note_rewrite(cx, layer, &before);
        }
        if (cx_should_stop(cx))
            return blame_layer(cx, graph, layer);
        if (layer->op && layer->inputs.items != before.inputs.items)
            constants_release_unread(cx, graph, before.inputs);
    }
    return true;
}

bool choose_upsampling(Context *cx, Graph *graph, const CompileOptions *options)
{
    return graph_find_repeats(cx, graph) && (!options->lower.target->device || graph_split_subpixels(cx, graph));
}

/* The rows take memory, and another order may give the other of two zeros. */
bool separate_pools(Context *cx, Graph *graph, const CompileOptions *options)
{
    return has_limit(options) || options->lower.strict_fp || graph_separate_pools(cx, graph);
}

bool tabulate_byte_functions(Context *cx, Graph *graph, const CompileOptions *options)
{
    return graph_tabulate(cx, graph, options->lower.target);
}

bool narrow_weights(Context *cx, Graph *graph, const CompileOptions *options)
{
    return !options->weight_bits || graph_narrow_weights(cx, graph, options->weight_bits);
}

bool widen_in_place(Context *cx, Graph *graph, const CompileOptions *options)
{
    return graph_inline_widenings(cx, graph, options->lower.strict_fp);
}

bool round_data(Context *cx, Graph *graph, const CompileOptions *options)
{
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        bool is_allowed = false;
        vec_each (input, layer->inputs)
            is_allowed |= (*input)->may_round_data;
        if (!is_allowed || !layer_may_widen(cx, layer))
            continue;
        Rewriting rewriting = rewriting_of(cx, layer, options);
        layer->macs = layer->macs ? layer->macs : kernel_count_macs(cx, layer->kernel);
        rewrite_integer_products(&rewriting);
    }
    return !cx->failed;
}

bool bound_weights(Context *cx, Graph *graph, const CompileOptions *options)
{
    int size = options->lower.target->weights_within;
    return !size || graph_bound_weights(cx, graph, size);
}

static bool device_scales(const CompileOptions *options)
{
    return options->lower.target->device && options->lower.target->device->rounding == REQUANTIZE_SCALE;
}

bool prefer_unsigned_data(Context *cx, Graph *graph, const CompileOptions *options)
{
    if (device_scales(options))
        return graph_make_signed(cx, graph);
    return graph_make_unsigned(cx, graph, options->lower.target);
}

bool join_reductions(Context *cx, Graph *graph, const CompileOptions *options)
{
    return rewrite_kernels(cx, graph, options, rewrite_reductions);
}

bool merge_rows(Context *cx, Graph *graph, const CompileOptions *options)
{
    return rewrite_kernels(cx, graph, options, rewrite_rows);
}

bool use_winograd(Context *cx, Graph *graph, const CompileOptions *options)
{
    return rewrite_sums(cx, graph, options, rewrite_by_winograd);
}

bool choose_padding(Context *cx, Graph *graph, const CompileOptions *options)
{
    return rewrite_sums(cx, graph, options, rewrite_padding);
}

bool fold_zero_points(Context *cx, Graph *graph, const CompileOptions *options)
{
    rewrite_sums(cx, graph, options, rewrite_zero_point);
    vec_each (item, graph->layers) /* this is the last, so `verify` may now compare */
        if ((*item)->as_written && options->on_replacement && !cx->failed)
            options->on_replacement(options->on_replacement_user,
                                    &(Replacement){*item, (*item)->as_written->kernel, .is_rewrite = true});
    return !cx->failed;
}

/* Exact results keep the converted input, which their repair reads again. */
bool join_input_copies(Context *cx, Graph *graph, const CompileOptions *options)
{
    return !device_scales(options) || graph_join_input_copies(cx, graph, options->requantizes_natively);
}

bool round_on_device(Context *cx, Graph *graph, const CompileOptions *options)
{
    if (!device_scales(options))
        return true;
    LayerList layers = {0};
    Map names = layers_by_name(cx, graph->layers);
    vec_each (item, graph->layers) {
        Layer *layer = *item, before = *layer;
        LayerList followers = {0};
        vec_push(cx, &layers, layer);
        bool is_free = !layer->has_schedule || schedule_asks_for_rewrites(layer->schedule);
        if (layer->replacement ? !layer->op || !layer_awaits_rewritten_kernel(cx, layer)
                               : !(layer->op ? is_free : may_rewrite(cx, layer, options)))
            continue;
        Rewriting rewriting = rewriting_of(cx, layer, options);
        if (rewrite_requantization(&rewriting, options->requantizes_natively, &followers))
            note_rewrite(cx, layer, &before);
        if (cx_should_stop(cx))
            return blame_layer(cx, graph, layer);
        vec_each (follower, followers) {
            (*follower)->name = map_claim_name(cx, &names, (*follower)->name);
            (*follower)->kernel = proc_named(cx, (*follower)->kernel, (*follower)->name);
            vec_push(cx, &layers, *follower);
        }
    }
    graph->layers = layers;
    return true;
}

static bool meets_addition(Context *cx, const Graph *graph, const Layer *layer, bool is_native)
{
    vec_each (other, graph->layers)
        if ((*other == layer || tensors_find((*other)->inputs, layer->outputs.items[0]) >= 0) &&
            layer_is_exact_addition(cx, *other, is_native))
            return true;
    return false;
}

static bool replacement_fits(Context *cx, const Layer *layer)
{
    const char *mismatch;
    return kernel_fits(cx, layer->replacement, layer->inputs, layer->outputs, &(Substitution){0}, &mismatch);
}

static const Expr *note_rescale(Context *cx, const Expr *expr, void *found)
{
    (void)cx;
    *(bool *)found |= expr_is_op(expr, OP_RESCALE) || expr_is_op(expr, OP_RESCALE_UP);
    return expr;
}

/* True if it began as a copy of that kernel from `show`. With one scale both forms have one signature, but not the same
 * weights and bias. */
static bool replacement_shifts(Context *cx, const Layer *shifting, const Layer *plain)
{
    const Proc *given = plain->replacement;
    if (!replacement_fits(cx, shifting))
        return false;
    bool differs = false;
    stmt_rewrite_exprs(cx, given->body, note_rescale, &differs);
    for (int i = 0; i < given->input_count; i++)
        differs |= strcmp(given->params.items[i]->name, shifting->kernel->params.items[i]->name) != 0;
    return !differs || !replacement_fits(cx, plain);
}

/* A rewritten layer takes in no others, which would bring it back to the CPU. */
static bool shift_on_device(Context *cx, Graph *graph, const CompileOptions *options, bool is_fused)
{
    const Target *target = options->lower.target;
    if (!target->device || target->device->rounding != REQUANTIZE_SHIFT)
        return true;
    bool adds_too = lines_block(cx, target->instrs);
    WideAllowance allowance = is_fused ? (WideAllowance){0} : graph_wide_allowance(cx, graph, target);
    vec_each (item, graph->layers) {
        Layer *layer = *item, before = *layer;
        bool is_free = layer->has_schedule
                           ? schedule_asks_for_rewrites(layer->schedule)
                           : !options->tuned_scripts.count ||
                                 !map_get_name(&options->tuned_scripts, compile_tuning_key(cx, layer, &options->lower));
        if (layer->replacement)
            is_free = layer->replacement->is_whole;
        if ((layer->replacement && !layer->op) || layer->rounding != REQUANTIZE_EXACT || !layer->outputs.count ||
            !(layer->op ? is_free : !is_fused && may_rewrite(cx, layer, options)) ||
            (!is_fused && layer->op && adds_too && meets_addition(cx, graph, layer, options->requantizes_natively)))
            continue;
        Layer shifting = *layer;
        Rewriting rewriting = rewriting_of(cx, &shifting, options);
        if (rewrite_into_shifts(&rewriting, options->requantizes_natively ? &allowance : NULL) &&
            (!layer->replacement || replacement_shifts(cx, &shifting, layer))) {
            *layer = shifting;
            note_rewrite(cx, layer, &before);
        }
        if (cx_should_stop(cx))
            return blame_layer(cx, graph, layer);
    }
    return true;
}

bool shift_before_fusion(Context *cx, Graph *graph, const CompileOptions *options)
{
    return shift_on_device(cx, graph, options, false);
}

bool shift_after_fusion(Context *cx, Graph *graph, const CompileOptions *options)
{
    return shift_on_device(cx, graph, options, true);
}

bool fuse_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    return graph_fuse(cx, graph);
}

static bool expects_joining(Context *cx, const Layer *layer)
{
    return layer->replacement ? layer->replacement->is_whole && !replacement_fits(cx, layer)
                              : schedule_asks_for_rewrites(layer->schedule);
}

bool join_attention(Context *cx, Graph *graph, const CompileOptions *options)
{
    return graph_join_attention(cx, graph,
                                &(AttentionOptions){options->lower.target, options->lower.strict_fp, expects_joining});
}

bool join_moves(Context *cx, Graph *graph, const CompileOptions *options)
{
    return !allows_fast_algorithms(options) || graph_join_moves(cx, graph);
}

bool place_caches(Context *cx, Graph *graph, const CompileOptions *options)
{
    return graph_place_caches(cx, graph, options->lower.target, options->lower.strict_fp);
}

bool choose_layouts(Context *cx, Graph *graph, const CompileOptions *options)
{
    if (!device_scales(options) || options->keeps_all_plain) /* strips need plain rows */
        return true;
    LayerList free = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        bool is_free = !layer->has_schedule || schedule_asks_for_rewrites(layer->schedule);
        bool is_ours = layer->op || layer->as_written || layer->rounding == REQUANTIZE_SCALE;
        if (layer->replacement) /* one that is copied from `show` has the layouts that are chosen here */
            is_free = !replacement_fits(cx, layer);
        if (is_free && is_ours && !layer->kernel->is_whole && !map_get_name(&options->plain_layers, layer->name))
            vec_push(cx, &free, layer);
    }
    return graph_choose_layouts(cx, graph, free);
}
