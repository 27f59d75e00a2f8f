/* Building a definition, statement by statement. */
#include "ops/definition.h"

#include "base/map.h"
#include "syntax/parse.h"

#include <math.h>
#include <string.h>

/* A formula as it was parsed, for operands of some types. */
typedef struct Formula {
    ExprList operands;
    const Expr *value;
    const struct Formula *next; /* for other types */
} Formula;

static bool same_types(ExprList a, ExprList b)
{
    bool same = a.count == b.count;
    for (int i = 0; i < a.count && same; i++)
        same = a.items[i]->type == b.items[i]->type;
    return same;
}

const Expr *formula_apply(Context *cx, const char *text, ExprList operands)
{
    cx->formulas = cx->formulas ? cx->formulas : cx_new(cx, Map);
    const Formula *formula = map_get(cx->formulas, text);
    while (formula && !same_types(formula->operands, operands))
        formula = formula->next;
    if (!formula) {
        Formula parsed = {.next = map_get(cx->formulas, text)};
        for (int i = 0; i < operands.count; i++) {
            const Buffer *operand = buffer_new(cx, cx_format(cx, "%c", 'a' + i), operands.items[i]->type, 0, NULL);
            vec_push(cx, &parsed.operands, expr_load(cx, operand, NULL));
        }
        parsed.value = parse_formula(cx, text, parsed.operands);
        if (cx->failed)
            return expr_poison();
        formula = cx_copy(cx, &parsed, sizeof parsed);
        map_put(cx, cx->formulas, text, formula);
    }
    return expr_substitute(cx, formula->value, &(Substitution){formula->operands, operands});
}

const Expr *i32_number(Context *cx, int64_t value)
{
    return expr_int(cx, TYPE_I32, value);
}

const Expr *real_number(Context *cx, Type type, double value)
{
    return expr_const(cx, type, (Scalar){.real = value});
}

const Expr *plus_constant(Context *cx, const Expr *sum, int64_t constant)
{
    return expr_with(cx, constant < 0 ? OP_SUB : OP_ADD, sum, imaxabs(constant));
}

const Expr *times_constant(Context *cx, const Expr *factor, int64_t constant)
{
    return expr_mul(cx, expr_int(cx, factor->type, constant), factor);
}

const Buffer *define_input(Definition *definition, const char *name, Tensor *tensor)
{
    Context *cx = definition->cx;
    const Buffer *param = tensor_as_buffer(cx, name, tensor);
    vec_push(cx, &definition->inputs, tensor);
    vec_push(cx, &definition->params, param);
    return param;
}

const Buffer *define_constant(Definition *definition, const char *name, Type type, int64_t count, const void *data)
{
    Context *cx = definition->cx;
    Tensor *tensor = tensor_new(cx, cx_format(cx, "%s_%s", definition->layer->name, name), type, 1, &count);
    tensor->data = data;
    return define_input(definition, name, tensor);
}

const Buffer *define_reshaped(Definition *definition, int rank, const int64_t *x_shape, const int64_t *y_shape)
{
    Context *cx = definition->cx;
    definition->result = tensor_reshaped(cx, definition->result, rank, y_shape);
    definition->y = tensor_as_buffer(cx, "y", definition->result);
    return define_input(definition, "x", tensor_reshaped(cx, definition->layer->inputs.items[0], rank, x_shape));
}

const Buffer *define_rows(Definition *definition)
{
    const Tensor *y = definition->result;
    int64_t shape[] = {size_product(definition->cx, y->shape, y->rank - 1), y->shape[y->rank - 1]};
    definition->current.at[0] = define_loop(definition, "i", shape[0]);
    return define_reshaped(definition, 2, shape, shape);
}

const Expr *define_in_row(Definition *definition, const Buffer *buffer)
{
    definition->current.at[1] = define_index(definition, "j", definition->result->shape[1]);
    return expr_load(definition->cx, buffer, definition->current.at + 2 - buffer->rank);
}

const Expr *reduce_row(const Definition *definition, Op op, const Expr *term)
{
    return expr_reduce(definition->cx, op, term, &definition->current.at[1], 1);
}

static const Expr *open_block(Definition *definition, const char *name, int64_t extent, bool lasts)
{
    Context *cx = definition->cx;
    Block *block = cx_make(cx, Block, definition->block, expr_var(cx, name), extent, .lasts = lasts);
    definition->block = block;
    return block->var;
}

const Expr *define_index(Definition *definition, const char *name, int64_t extent)
{
    return open_block(definition, name, extent, false);
}

const Expr *define_loop(Definition *definition, const char *name, int64_t extent)
{
    return open_block(definition, name, extent, true);
}

void define_end(Definition *definition)
{
    Context *cx = definition->cx;
    const Block *block = definition->block;
    definition->block = block->outer;
    define_statement(definition, stmt_loop(cx, block->var, size_expr(cx, block->extent), stmt_seq(cx, block->body)));
}

void define_statement(Definition *definition, const Stmt *stmt)
{
    vec_push(definition->cx, &definition->block->body, stmt);
    if (!definition->block->lasts)
        define_end(definition);
}

void define_store(Definition *definition, const char *label, const Expr *target, const Expr *value)
{
    Context *cx = definition->cx;
    const Stmt *store = stmt_store(cx, target, value);
    define_statement(definition, label && !cx->failed ? stmt_labelled(cx, store, label) : store);
}

const Buffer *define_local(Definition *definition, const char *name, Type type, int rank, const int64_t *shape)
{
    Context *cx = definition->cx;
    const Buffer *local = tensor_as_buffer(cx, name, tensor_new(cx, name, type, rank, shape));
    Block *block = definition->block;
    while (!block->lasts)
        block = block->outer;
    vec_push(cx, &block->body, stmt_let(cx, local));
    return local;
}

const Expr *define_let(Definition *definition, const char *name, const Expr *value)
{
    const Expr *scalar = expr_load(definition->cx, define_local(definition, name, value->type, 0, NULL), NULL);
    define_store(definition, NULL, scalar, value);
    return scalar;
}

Subscripts define_axes(Definition *definition, const char *names, const Tensor *tensor)
{
    Subscripts indices = {0};
    for (int axis = 0; axis < tensor->rank; axis++)
        indices.at[axis] = define_index(definition, cx_substring(definition->cx, names + axis, 1), tensor->shape[axis]);
    return indices;
}

Subscripts result_axes(Definition *definition)
{
    if (!definition->current.at[0])
        definition->current = define_axes(definition, AXIS_NAMES, definition->result);
    return definition->current;
}

void define_result_loops(Definition *definition)
{
    for (int axis = 0; axis < definition->result->rank; axis++)
        definition->current.at[axis] = define_loop(definition, cx_substring(definition->cx, &AXIS_NAMES[axis], 1),
                                                   definition->result->shape[axis]);
}

void define_result(Definition *definition, const Expr *value)
{
    Subscripts current = result_axes(definition);
    define_store(definition, NULL, expr_load(definition->cx, definition->y, current.at), value);
}

Subscripts broadcast_axes(Definition *definition, const Tensor *input)
{
    Subscripts current = result_axes(definition), own = {0};
    for (int axis = 0, first = definition->result->rank - input->rank; axis < input->rank; axis++)
        own.at[axis] = input->shape[axis] == definition->result->shape[first + axis] ? current.at[first + axis]
                                                                                     : expr_index(definition->cx, 0);
    return own;
}

const Expr *define_operand(Definition *definition, const char *name, int position)
{
    Tensor *input = definition->layer->inputs.items[position];
    if (input->data && !input->quantization.count && tensor_elements(input) == 1)
        return expr_const(definition->cx, input->type, scalar_load(input->type, input->data, 0));
    Subscripts own = broadcast_axes(definition, input);
    return expr_load(definition->cx, define_input(definition, name, input), own.at);
}

const Expr *as_moved(const Definition *definition, const Expr *element)
{
    if (element->type == definition->result->type)
        return element;
    return FORMULA(definition->cx, element->type == TYPE_I8 ? "u8(a) ^ 128" : "i8(a ^ 128)", element);
}

const Expr *read_moved(const Definition *definition, const Buffer *input, const Expr *const *subscripts)
{
    return as_moved(definition, expr_load(definition->cx, input, subscripts));
}

const Expr *define_per_channel(Definition *definition, const char *name, Type type, int64_t count, const void *data,
                               const Expr *channel)
{
    Context *cx = definition->cx;
    size_t width = (size_t)type_bytes(type);
    if (!memcmp(data, (const char *)data + width, width * (size_t)(count - 1)))
        return expr_const(cx, type, scalar_load(type, data, 0));
    name = definition->prefix ? cx_format(cx, "%s%s", definition->prefix, name) : name;
    return AT(cx, define_constant(definition, name, type, count, data), channel);
}

const Expr *activate_float(Definition *definition, const Expr *value)
{
    Context *cx = definition->cx;
    Activation activation = activation_of(cx, definition->layer);
    if (isfinite(activation.least))
        value = expr_with(cx, OP_MAX, value, (int64_t)activation.least);
    return isfinite(activation.most) ? expr_with(cx, OP_MIN, value, (int64_t)activation.most) : value;
}
