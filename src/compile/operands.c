/* Let many layers that differ only in a few numbers, such as scales and zero points, share one kernel.
 *
 *     y[o] = rescale(total, 1518500250, 7) - 3
 *     y[o] = rescale(total, 1302514674, 7) + 12    =>    y[o] = rescale(total, number, 7) + number_2
 *
 * Literals make faster code, so a few layers keep theirs. So do the terms of a sum, divisors and subscripts,
 * on whose values a schedule depends. */
#include "base/text.h"
#include "compile/passes.h"
#include "ir/walk.h"

enum { FEW_KERNELS = 2, SEVERAL_KERNELS = 8, MANY_KERNELS = 32, LONG_SUM = 128, MANY_LAYERS = 64 };

/* Goes through a kernel's numbers in a fixed order, noting each and putting a load in its place. */
typedef struct NumberWalk {
    ExprList found;
    const Buffer *const *operands; /* for each place: NULL keeps the number. Without any, all become stand-ins */
    BufferList stand_ins;          /* one for each place, or a choice between two numbers would lose its condition */
} NumberWalk;

static const Expr *walk_expr(Context *cx, const Expr *expr, void *state)
{
    NumberWalk *walk = state;
    if (expr->kind == EXPR_LOAD || expr->kind == EXPR_REDUCE || expr->type == TYPE_INDEX || cx->failed)
        return expr;
    if (expr_is_division(expr) && type_is_integer(expr->type))
        return expr_binary(cx, expr->op, walk_expr(cx, expr->args[0], walk), expr->args[1]);
    if (expr_is_op(expr, OP_SUB) && expr->args[1]->kind == EXPR_CONST && type_is_integer(expr->type)) {
        const Expr *first = walk_expr(cx, expr->args[0], walk); /* so that a zero point's sign makes no difference */
        return expr_add(cx, first, walk_expr(cx, expr_unary(cx, OP_NEG, expr->args[1]), walk));
    }
    if (expr->kind != EXPR_CONST || expr->type == TYPE_BOOL)
        return expr_map_args(cx, expr, walk_expr, walk);
    if (!walk->operands)
        vec_push(cx, &walk->stand_ins,
                 buffer_new(cx, cx_format(cx, "number%d", walk->found.count), expr->type, 0, NULL));
    const Buffer *operand = walk->operands ? walk->operands[walk->found.count] : vec_last(walk->stand_ins);
    vec_push(cx, &walk->found, expr);
    return operand ? expr_load(cx, operand, NULL) : expr;
}

static const Stmt *walk_stmt(Context *cx, const Stmt *stmt, void *walk)
{
    return stmt->kind == STMT_STORE ? stmt_map_exprs(cx, stmt, walk_expr, walk) : stmt;
}

static Proc *with_operands(Context *cx, const Proc *kernel, const Stmt *body, BufferList operands)
{
    Proc *proc = cx_copy(cx, kernel, sizeof *kernel);
    proc->body = body;
    proc->params = (BufferList){0};
    for (int i = 0; i < kernel->params.count; i++) {
        for (int j = 0; i == kernel->input_count && j < operands.count; j++)
            vec_push(cx, &proc->params, operands.items[j]);
        vec_push(cx, &proc->params, kernel->params.items[i]);
    }
    proc->input_count += operands.count;
    return proc;
}

/* Layers whose kernels are the same but for their numbers. */
typedef struct Family {
    LayerList layers;
    Vec(ExprList) numbers;
    Map keys; /* of its different kernels */
} Family;

/* The same for two places only if every layer has equal numbers in both; NULL if all layers have one number there. */
static const char *describe_place(Context *cx, const Family *family, int place)
{
    Text text = {.cx = cx};
    bool varies = false;
    vec_each (numbers, family->numbers) {
        varies |= numbers->items[place] != family->numbers.items[0].items[place];
        text_printf(&text, "%u ", numbers->items[place]->serial);
    }
    return varies ? text_string(&text) : NULL;
}

static void share_kernel(Context *cx, const Family *family)
{
    const Proc *first = family->layers.items[0]->kernel;
    ExprList numbers = family->numbers.items[0];
    const Buffer **by_place = cx_array(cx, const Buffer *, numbers.count);
    Map by_description = {0};
    BufferList operands = {0};
    IntList places = {0};
    for (int place = 0; place < numbers.count; place++) {
        const char *description = describe_place(cx, family, place);
        if (description && !map_get_name(&by_description, description)) {
            vec_push(cx, &operands,
                     buffer_new(cx, cx_format(cx, "number%d", operands.count), numbers.items[place]->type, 0, NULL));
            vec_push(cx, &places, place);
            map_put_name(cx, &by_description, description, vec_last(operands));
        }
        by_place[place] = description ? map_get_name(&by_description, description) : NULL;
    }
    const Stmt *body = stmt_rewrite(cx, first->body, walk_stmt, &(NumberWalk){.operands = by_place});
    const Proc *shared = with_operands(cx, first, body, operands);
    for (int i = 0; i < family->layers.count && !cx->failed; i++) {
        Layer *layer = family->layers.items[i];
        layer->inputs.capacity = 0;
        for (int j = 0; j < places.count; j++) {
            const Buffer *operand = operands.items[j];
            Tensor *tensor = tensor_for_buffer(cx, cx_format(cx, "%s_%s", layer->name, operand->name), operand);
            void *data = cx_new(cx, Scalar);
            scalar_store(tensor->type, data, 0, family->numbers.items[i].items[places.items[j]]->value);
            tensor->data = data;
            vec_push(cx, &layer->inputs, tensor);
        }
        layer->kernel = proc_named(cx, shared, layer->kernel->name);
        remarks_add(cx, &layer->remarks,
                    (Remark){REMARK_FORM, "literals", "it shares code with layers that differ in them", NULL});
    }
}

/* Operands cost a long sum nothing on a large CPU, but a short one up to a quarter on a Cortex-M55. And an accelerator
 * can do an epilogue only if its numbers are literals. In a large model, the C compiler's time counts too. */
static bool is_worth_sharing(const Graph *graph, const Family *family, const Target *target)
{
    const Layer *layer = family->layers.items[0];
    bool is_long = layer->macs / LONG_SUM >= tensor_elements(layer->outputs.items[0]);
    return family->keys.count >= (!target->l2_bytes || target->device             ? MANY_KERNELS
                                  : is_long || graph->layers.count >= MANY_LAYERS ? FEW_KERNELS
                                                                                  : SEVERAL_KERNELS);
}

bool numbers_to_operands(Context *cx, Graph *graph, const CompileOptions *options)
{
    if (graph->layers.count < SEVERAL_KERNELS)
        return true;
    Map by_shape = {0};
    Vec(Family *) families = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item, blank = *layer;
        bool is_exported_whole = layer->has_fused && !layer->op; /* by `tune`, as a replacement for the layer */
        if (layer->has_schedule || is_exported_whole || layer->rounding != REQUANTIZE_EXACT || cx_should_stop(cx))
            continue;
        NumberWalk walk = {0};
        const Stmt *body = stmt_rewrite(cx, layer->kernel->body, walk_stmt, &walk);
        const char *key =
            walk.found.count ? compile_record_key(cx, layer, &options->lower, &options->tuned_keys) : NULL;
        if (!key || map_get_name(&options->tuned_scripts, key))
            continue;
        blank.kernel = with_operands(cx, layer->kernel, body, walk.stand_ins);
        const char *shape = compile_tuning_key(cx, &blank, &options->lower);
        Family *family = map_get_name(&by_shape, shape);
        if (!family) {
            vec_push(cx, &families, family = cx_new(cx, Family));
            map_put_name(cx, &by_shape, shape, family);
        }
        vec_push(cx, &family->layers, layer);
        vec_push(cx, &family->numbers, walk.found);
        map_put_name(cx, &family->keys, key, layer);
    }
    vec_each (family, families)
        if (is_worth_sharing(graph, *family, options->lower.target) && !cx->failed)
            share_kernel(cx, *family);
    return !cx->failed;
}
