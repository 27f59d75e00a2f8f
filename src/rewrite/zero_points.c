/* An integer sum runs over the raw data, as dot products need. With constant weights, the zero point's share is known
 * when building, and goes into the bias:
 *
 *     bias[o] + sum[c]((i32(x[c]) - z) * i32(w[o, c]))    =>    bias'[o] + sum[c](i32(x[c]) * i32(w[o, c]))
 *
 * with bias'[o] = bias[o] - z * sum[c](i32(w[o, c])). Sums wrap, so the two are equal. */
#include "graph/interpret.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

/* The constant that the kernel adds to the sum, if it varies only as the weights do; else NULL. */
static const Expr *find_bias(Context *cx, const Layer *layer, const ProductSum *sum)
{
    const Expr *total = expr_parent(sum->store->store.value, sum->reduce);
    const Expr *bias = total && expr_is_op(total, OP_ADD) ? total->args[total->args[0] == sum->reduce] : NULL;
    if (!bias || bias->kind != EXPR_LOAD || !layer_reads_only_constants(cx, layer, bias))
        return NULL;
    vec_each (var, expr_find_all(cx, bias, EXPR_VAR))
        if (!expr_contains(sum->weights, *var))
            return NULL;
    const Expr *without = expr_replace(cx, sum->store->store.value, total, expr_int(cx, TYPE_I32, 0));
    return expr_contains(without, sum->reduce) ? NULL : bias;
}

/* Evaluates `element = value` in the loops that it mentions. */
static Tensor *evaluate(Context *cx, const Layer *layer, const ProductSum *sum, const Expr *element, const Expr *value)
{
    StmtList loops = stmt_enclosing_loops(cx, sum->nest, sum->store);
    Proc proc = {.name = layer->name, .body = stmt_store(cx, element, value)};
    for (int i = loops.count - 1; i >= 0; i--)
        if (stmt_mentions(proc.body, loops.items[i]->loop.var))
            proc.body = loop_with_body(cx, loops.items[i], proc.body);
    TensorList inputs = {0};
    vec_each (param, layer->kernel->params) {
        if (!expr_reads(value, *param))
            continue;
        vec_push(cx, &proc.params, *param);
        vec_push(cx, &inputs, layer_constant(layer, *param));
    }
    proc.input_count = inputs.count;
    vec_push(cx, &proc.params, element->buffer);
    Tensor *result = tensor_for_buffer(cx, cx_format(cx, "%s_bias", layer->name), element->buffer);
    return constants_evaluate(cx, &proc, inputs, (TensorList){.items = &result, .count = 1}) ? result : NULL;
}

bool rewrite_zero_point(const Rewriting *rewriting, const ProductSum *sum)
{
    Context *cx = rewriting->cx;
    Layer *layer = rewriting->layer;
    if (!sum->zero_point || sum->reduce->type != TYPE_I32 || (sum->is_padded && !sum->copy) ||
        sum->read->type != sum->data->type)
        return false;
    if (!layer_reads_only_constants(cx, layer, sum->weights)) {
        remarks_add(cx, &layer->remarks,
                    (Remark){REMARK_FORM, "a sum over the raw data", "the weights are not constants", NULL});
        return false;
    }
    ExprList vars = {0}, shape = {0};
    for (const Stmt *loop = sum->nest; loop != sum->store; loop = loop->loop.body) {
        if (expr_contains(sum->weights, loop->loop.var) && !reduction_runs_over(sum->reduce, loop->loop.var)) {
            vec_push(cx, &vars, loop->loop.var);
            vec_push(cx, &shape, loop->loop.end);
        }
    }
    if (vars.count > MAX_RANK)
        return false;
    const Expr *const *over = sum->reduce->args + 1, *bias = find_bias(cx, layer, sum);
    const Expr *share =
        expr_with(cx, OP_MUL, expr_reduce(cx, OP_ADD, sum->weights, over, sum->reduce->count - 1), -sum->zero_point);
    Buffer *folded = buffer_new(cx, "bias", TYPE_I32, shape.count, shape.items);
    const Expr *element = expr_load(cx, folded, vars.items);
    Tensor *values = cx->failed ? NULL : evaluate(cx, layer, sum, element, bias ? expr_add(cx, bias, share) : share);
    if (!values)
        return false;
    const Expr *raw = expr_reduce(cx, OP_ADD, sum_term(cx, sum, sum->read, 0), over, sum->reduce->count - 1);
    const Expr *total = bias ? expr_parent(sum->store->store.value, sum->reduce) : sum->reduce;
    const Stmt *nest = stmt_replace_expr(cx, sum->nest, total, expr_add(cx, element, raw));
    layer->kernel = proc_with_body(cx, sum->kernel, stmt_replace(cx, sum->kernel->body, sum->nest, nest));
    layer_add_input(cx, layer, folded, values, bias ? bias->buffer : NULL);
    return true;
}
