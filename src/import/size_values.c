/* A layer's definition is run on sizes in the place of numbers. The layer stays in the graph, for those that read its
 * result as data, and is dropped with the other unused ones if it only gave a shape. */
#include "import/size_values.h"

#include "ir/linear.h"
#include "ir/reduction.h"

#include <inttypes.h>

enum { MOST_VALUES = 64 };

typedef struct Evaluation {
    Context *cx;
    Map values; /* by buffer, and by loop variable */
    bool is_unknown;
} Evaluation;

static int64_t give_up(Evaluation *run)
{
    run->is_unknown = true;
    return 0;
}

static int64_t evaluate(Evaluation *run, const Expr *expr);

static int64_t *element_at(Evaluation *run, const Expr *load)
{
    int64_t *values = map_get(&run->values, load->buffer), position = evaluate(run, expr_flat_position(run->cx, load));
    if (values && position >= 0 && position < buffer_elements(load->buffer))
        return &values[position];
    give_up(run);
    return cx_new(run->cx, int64_t);
}

static int64_t is_less(Evaluation *run, int64_t a, int64_t b)
{
    Range gap = size_range(run->cx, size_sub(run->cx, b, a));
    return gap.min > 0 ? 1 : gap.max <= 0 ? 0 : give_up(run);
}

static int64_t differs(Evaluation *run, int64_t a, int64_t b)
{
    Range gap = size_range(run->cx, size_sub(run->cx, b, a));
    return a == b ? 0 : gap.min > 0 || gap.max < 0 ? 1 : give_up(run);
}

/* One of the two is open. */
static int64_t apply_open(Evaluation *run, Op op, int64_t a, int64_t b)
{
    Context *cx = run->cx;
    Range left = size_range(cx, a), right = size_range(cx, b);
    if ((op == OP_MIN || op == OP_MAX) && (left.max <= right.min || right.max <= left.min))
        return (left.max <= right.min) == (op == OP_MIN) ? a : b;
    if (left.min < -INT32_MAX || left.max > INT32_MAX || right.min < -INT32_MAX || right.max > INT32_MAX ||
        (op == OP_MUL && imaxabs(size_largest(a) * size_largest(b)) > MAX_BUFFER_BYTES))
        return give_up(run);
    if (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_MIN || op == OP_MAX)
        return size_apply(cx, op, a, b);
    if (op == OP_DIV || op == OP_MOD || (op == OP_DIV_TRUNC && left.min >= 0))
        return right.min > 0 ? size_apply(cx, op == OP_MOD ? op : OP_DIV, a, b) : give_up(run);
    if (op == OP_LT || op == OP_GE)
        return is_less(run, a, b) == (op == OP_LT);
    if (op == OP_GT || op == OP_LE)
        return is_less(run, b, a) == (op == OP_GT);
    if (op == OP_EQ || op == OP_NE)
        return differs(run, a, b) == (op == OP_NE);
    if (op == OP_NEG || op == OP_ABS)
        return op == OP_NEG || is_less(run, a, 0) ? size_sub(cx, 0, a) : a;
    return op == OP_CHECKED && left.min >= 0 && is_less(run, a, b) ? a : give_up(run);
}

static int64_t number(Evaluation *run, int64_t value)
{
    return size_is_open(value) ? give_up(run) : value;
}

/* Integers wrap, and sizes do not. */
static int64_t within_type(Evaluation *run, Type type, int64_t value)
{
    Range range = size_range(run->cx, value);
    bool fits = type == TYPE_INDEX || type == TYPE_BOOL || (range.min >= type_min(type) && range.max <= type_max(type));
    return fits ? value : give_up(run);
}

static int64_t apply(Evaluation *run, Op op, Type type, const int64_t *operands)
{
    if (sizes_are_open(operands, 3))
        return within_type(run, type, apply_open(run, op, operands[0], operands[1]));
    if (op == OP_CHECKED && (operands[0] < 0 || operands[0] >= operands[1]))
        return give_up(run);
    Scalar scalars[] = {{.integer = operands[0]}, {.integer = operands[1]}, {.integer = operands[2]}};
    return number(run, op_apply(op, type, scalars).integer);
}

static int64_t evaluate(Evaluation *run, const Expr *expr)
{
    int64_t operands[3] = {0};
    const int64_t *known = map_get(&run->values, expr);
    if (run->is_unknown || run->cx->failed || type_is_float(expr->type) || expr->type == TYPE_U64)
        return give_up(run);
    switch (expr->kind) {
    case EXPR_POISON:
    case EXPR_REDUCE: break;
    case EXPR_CONST: return number(run, expr->value.integer);
    case EXPR_VAR: return known ? *known : size_of_expr(run->cx, expr);
    case EXPR_LOAD: return *element_at(run, expr);
    case EXPR_CAST:
        return expr->type == TYPE_BOOL ? give_up(run) : within_type(run, expr->type, evaluate(run, expr->args[0]));
    case EXPR_OP:
        if (expr->op == OP_SELECT)
            return evaluate(run, expr->args[evaluate(run, expr->args[0]) ? 1 : 2]);
        for (int i = 0; i < expr->count; i++)
            operands[i] = evaluate(run, expr->args[i]);
        return apply(run, expr->op, expr->args[0]->type, operands);
    }
    return give_up(run);
}

static void execute(Evaluation *run, const Stmt *stmt)
{
    Context *cx = run->cx;
    if (stmt->kind == STMT_SEQ) {
        vec_each (part, stmt->seq)
            execute(run, *part);
    } else if (stmt->kind == STMT_FOR) {
        int64_t *step = cx_new(cx, int64_t), end = number(run, evaluate(run, stmt->loop.end));
        map_put(cx, &run->values, stmt->loop.var, step);
        for (*step = evaluate(run, stmt->loop.begin); *step < end && !run->is_unknown; ++*step)
            execute(run, stmt->loop.body);
    } else if (stmt->kind == STMT_LET && buffer_elements(stmt->buffer) >= 0 &&
               buffer_elements(stmt->buffer) <= MOST_VALUES) {
        map_put(cx, &run->values, stmt->buffer, cx_array(cx, int64_t, buffer_elements(stmt->buffer)));
    } else if (stmt->kind == STMT_STORE) {
        int64_t *target = element_at(run, stmt->store.target), value = evaluate(run, stmt->store.value);
        *target = stmt->store.updates
                      ? apply(run, stmt->store.op, stmt->store.value->type, (int64_t[]){*target, value, 0})
                      : value;
    } else {
        give_up(run);
    }
}

static bool may_hold_sizes(const Tensor *tensor)
{
    return !type_is_float(tensor->type) && !tensor->quantization.count && !tensor_is_open(tensor) &&
           tensor_elements(tensor) <= MOST_VALUES;
}

static const int64_t *values_of(Evaluation *run, const Builder *builder, Tensor *tensor)
{
    if (!tensor->data)
        return map_get(&builder->size_values, tensor_storage(tensor));
    int64_t *values = cx_array(run->cx, int64_t, tensor_elements(tensor));
    for (int64_t i = 0; i < tensor_elements(tensor); i++)
        values[i] = number(run, scalar_load(tensor->type, tensor->data, i).integer);
    return values;
}

void size_values_follow(Builder *builder, const Layer *layer)
{
    Context *cx = builder->cx;
    Tensor *result = layer->outputs.items[0];
    if (!may_hold_sizes(result) || cx->failed)
        return;
    vec_each (input, layer->inputs)
        if (!may_hold_sizes(*input) || (!(*input)->data && !map_get(&builder->size_values, *input)))
            return;
    Layer copy = *layer;
    copy.name = layer->op->name;
    copy.outputs = TENSORS(result);
    const Proc *kernel = operator_define(cx, &copy) ? reduction_take_all_apart(cx, copy.kernel, true) : NULL;
    if (!kernel || cx->failed)
        return;
    Evaluation run = {.cx = cx};
    int64_t *values = cx_array(cx, int64_t, tensor_elements(result));
    for (int i = 0; i < copy.inputs.count; i++)
        map_put(cx, &run.values, kernel->params.items[i], values_of(&run, builder, copy.inputs.items[i]));
    map_put(cx, &run.values, vec_last(kernel->params), values);
    execute(&run, kernel->body);
    if (!run.is_unknown)
        map_put(cx, &builder->size_values, result, values);
}

const int64_t *view_size_values(const Builder *builder, const View *view)
{
    const int64_t *stored = map_get(&builder->size_values, view->base);
    if (!stored || view_is_open(view) || view_elements(view) > MOST_VALUES)
        return NULL;
    int64_t *values = cx_array(builder->cx, int64_t, view_elements(view));
    for (int64_t i = 0; i < view_elements(view); i++)
        values[i] = stored[view_offset_of(view, i)];
    return values;
}

const View *view_settled(const Builder *builder, const View *view)
{
    const int64_t *values = view_size_values(builder, view);
    if (!values || sizes_are_open(values, (int)view_elements(view)))
        return view;
    void *data = cx_array(builder->cx, int64_t, view_elements(view));
    for (int64_t i = 0; i < view_elements(view); i++)
        scalar_store(view->type, data, i, (Scalar){.integer = values[i]});
    return view_constant(builder->cx, view->type, view->rank, view->shape, data);
}

static const View *call_without_inputs(Builder *builder, const char *op, Value attribute)
{
    Layer *layer = layer_new(builder->cx, op, (TensorList){0}, ATTRIBUTES(attribute));
    return view_of(builder->cx, build_layer(builder, layer, &(Tensor){.name = builder->name, .type = TYPE_I64}));
}

const View *build_sizes(Builder *builder, const int64_t *sizes, int count)
{
    if (!sizes_are_open(sizes, count))
        return view_integers(builder->cx, sizes, count);
    return call_without_inputs(builder, "sizes", with_list(builder->cx, "values", sizes, count));
}

const View *build_size(Builder *builder, int64_t size, Type type)
{
    return build_cast(builder, view_reshape(builder, build_sizes(builder, &size, 1), 0, NULL), type);
}

const View *build_range(Builder *builder, int64_t count, int axes_after)
{
    if (!size_is_open(count))
        return view_range(builder->cx, count, axes_after);
    const View *view = call_without_inputs(builder, "range", with_list(builder->cx, "count", &count, 1));
    return view_with_last_axes(builder->cx, view, 1 + axes_after);
}
