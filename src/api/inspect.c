/* What a binding needs in order to find its way about a model, or a kernel that is being scheduled. */
#include "api/handles.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "ops/operator.h"
#include "syntax/lexer.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <string.h>

const char *tn_valid_name(TnContext *context, const char *text)
{
    const char *name = lexer_valid_name(context->cx, text);
    return cx_take_error(context->cx) ? "" : name;
}

TnStatus tn_infer_operator(TnContext *context, const char *call, const TnTensor *const *inputs, int count,
                           const TnTensor **result)
{
    Context *cx = context->cx;
    CommandList calls = parse_commands_text(cx, call);
    Layer layer = {.op = calls.count == 1 && !cx->failed ? operator_find(calls.items[0].name) : NULL};
    if (cx->failed)
        return api_finish(context);
    if (!layer.op || count < 1)
        return api_bad_argument(context, "`%s` is not one call of a built-in operator, with inputs", call);
    layer.attributes = calls.items[0].args;
    vec_each (attribute, layer.attributes)
        if (!attribute->keyword)
            return api_bad_argument(context, "each argument in `%s` needs a keyword", call);
    for (int i = 0; i < count; i++) {
        const Tensor *given = inputs[i]->tensor;
        vec_push(cx, &layer.inputs,
                 tensor_new(cx, cx_format(cx, "input %d", i), given->type, given->rank, given->shape));
    }
    Tensor *inferred = cx->failed ? NULL : operator_infer(cx, &layer, layer.inputs.items[0]);
    if (inferred)
        *result = *api_tensors(cx, (TensorList){&inferred, 1, 0});
    return api_finish(context);
}

TnStatus tn_list_layers(const TnModel *model, const TnLayerInfo **layers, int *count)
{
    LayerList own = model->graph->layers;
    TnLayerInfo *found = cx_array(model->context->cx, TnLayerInfo, own.count);
    for (int i = 0; i < own.count; i++)
        found[i] = (TnLayerInfo){own.items[i]->name, own.items[i]->op ? own.items[i]->op->name : NULL};
    *layers = found;
    *count = own.count;
    return api_finish(model->context);
}

TnStatus tn_print_layer_sum(const TnModel *model, const char *layer, const char *result_name, const char **text)
{
    Context *cx = model->context->cx;
    if (model->stage != TN_STAGE_LOOPS)
        return api_bad_argument(model->context, "the model must be compiled to TN_STAGE_LOOPS for this");
    NameList names = graph_layer_names(cx, model->graph);
    int position = names_find(names, layer);
    if (position < 0)
        return api_bad_argument(model->context, "there is no layer `%s`%s", layer, text_suggest(cx, layer, names));
    const Proc *kernel = layer_sum_kernel(cx, model->graph->layers.items[position], lexer_valid_name(cx, result_name));
    *text = kernel ? print_kernel(cx, kernel) : "";
    return api_finish(model->context);
}

static TnBuffer describe_buffer(Context *cx, const Buffer *buffer)
{
    const char **shape = cx_array(cx, const char *, buffer->rank);
    for (int i = 0; i < buffer->rank; i++)
        shape[i] = print_expr(cx, buffer->shape[i]);
    return (TnBuffer){buffer->name, type_long_name(cx, buffer->type), buffer->rank, shape};
}

static TnBuffers describe_buffers(Context *cx, const Buffer *const *buffers, int count)
{
    TnBuffer *items = cx_array(cx, TnBuffer, count);
    for (int i = 0; i < count; i++)
        items[i] = describe_buffer(cx, buffers[i]);
    return (TnBuffers){items, count};
}

TnStatus tn_list_parameters(const TnSchedule *schedule, TnBuffers *inputs, TnBuffers *outputs)
{
    Context *cx = schedule->schedule->cx;
    const Proc *kernel = schedule->kernel;
    *inputs = describe_buffers(cx, kernel->params.items, kernel->input_count);
    *outputs =
        describe_buffers(cx, kernel->params.items + kernel->input_count, kernel->params.count - kernel->input_count);
    return api_finish(schedule->options.context);
}

const char *tn_kernel_name(const TnSchedule *schedule)
{
    return schedule->kernel->name;
}

typedef bool Access(const Stmt *root, const Buffer *buffer);

static TnBuffers buffers_accessed(Context *cx, const Stmt *stage, Access *accesses)
{
    BufferList kept = {0};
    vec_each (buffer, stmt_buffers(cx, stage))
        if (accesses(stage, *buffer) && !stmt_find_let(stage, *buffer))
            vec_push(cx, &kept, *buffer);
    return describe_buffers(cx, kept.items, kept.count);
}

typedef Vec(TnStageInfo) StageInfoList;

static void describe_stages(const TnSchedule *schedule, const Stmt *stmt, const char *parent, StageInfoList *found)
{
    Context *cx = schedule->schedule->cx;
    const char *label = stage_label(cx, stmt);
    if (label && !stmt->label && schedule_find_stage(schedule->schedule, label) != stmt)
        label = NULL;
    cx_take_refusal(cx);
    if (label && !(parent && strcmp(label, parent) == 0)) {
        StmtList around = stmt_enclosing_loops(cx, schedule->schedule->proc->body, stmt);
        const TnLoop **loops = cx_array(cx, const TnLoop *, around.count);
        for (int i = 0; i < around.count; i++)
            loops[i] = api_loop(schedule, around.items[i]);
        TnStageInfo info = {
            .name = stmt->label ? schedule_stage_name(schedule->schedule, stmt) : label,
            .parent = parent,
            .loop_count = around.count,
            .loops = loops,
            .reads = buffers_accessed(cx, stmt, stmt_reads),
            .writes = buffers_accessed(cx, stmt, stmt_writes),
            .is_reduction = reduction_of(stmt) != NULL,
        };
        vec_push(cx, found, info);
        parent = info.name;
    }
    for (int i = 0; i < stmt_child_count(stmt) && label == stmt->label; i++)
        describe_stages(schedule, stmt_child(stmt, i), parent, found);
}

TnStatus tn_list_stages(const TnSchedule *schedule, const TnStageInfo **stages, int *count)
{
    StageInfoList found = {0};
    describe_stages(schedule, schedule->schedule->proc->body, NULL, &found);
    *stages = found.items;
    *count = found.count;
    return api_finish(schedule->options.context);
}
