/* An epilogue is understood twice. Without its roundings and clamps it is a line, which suggests the scale. And it is
 * run when building, to find its steps exactly: on every pair of bytes if it is elementwise, and otherwise at each
 * step, once each of its operations is known to rise with the total. */
#include "rewrite/epilogue.h"

#include "base/arena.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"

#include <math.h>

enum { MOST_UNKNOWNS = 2, MOST_OPERATIONS = 32, MOST_TERMS = 8 /* that `offload` takes */ };

static const char *const NO_LINE = "its result is not a rounded multiple of its sum";
static const char *const OVERFLOWS = "the zero point, in units of the sum, would overflow the bias";

/* The unknowns are the sum, or the bytes. */
typedef struct Reader {
    Context *cx;
    const Layer *layer;
    const Epilogue *epilogue;
    ExprList unknowns;
    int64_t values[MOST_UNKNOWNS], channel;
} Reader;

static Scalar apply(const Expr *expr, const Scalar *operands)
{
    Type type = expr->args[expr->count - 1]->type;
    return expr->kind == EXPR_CAST ? scalar_cast(expr->type, type, operands[0]) : op_apply(expr->op, type, operands);
}

static Scalar value_of(const Reader *reader, const Expr *expr)
{
    if (expr->kind == EXPR_CONST || expr->kind == EXPR_VAR)
        return expr->kind == EXPR_CONST ? expr->value : (Scalar){.integer = reader->channel};
    if (expr->kind == EXPR_LOAD) {
        int unknown = exprs_find(reader->unknowns, expr);
        if (unknown >= 0)
            return (Scalar){.integer = reader->values[unknown]};
        int64_t position = 0;
        for (int axis = 0; axis < expr->count; axis++) {
            int64_t size = expr->buffer->shape[axis]->value.integer;
            position = position * size + int64_clamp(value_of(reader, expr->args[axis]).integer, 0, size - 1);
        }
        return scalar_load(expr->type, layer_constant(reader->layer, expr->buffer)->data, position);
    }
    Scalar operands[3] = {0};
    for (int i = 0; i < expr->count; i++)
        operands[i] = value_of(reader, expr->args[i]);
    return apply(expr, operands);
}

static double real_of(Type type, Scalar value)
{
    return scalar_cast(TYPE_F64, type, value).real;
}

/* An operation on one value that varies, and on constants. */
typedef struct Operation {
    const Expr *expr;
    int varying;
    Scalar operands[3];
    double gain, offset; /* without rounding or clamping; the gain is NAN if it is no such line */
} Operation;

static Operation operation_of(const Reader *reader, const Expr *expr)
{
    Operation operation = {expr, -1, .gain = NAN};
    double constants[3] = {0};
    for (int i = 0, count = 0; i < expr->count; i++) {
        if (!expr_contains_any(expr->args[i], reader->unknowns)) {
            if (expr->kind == EXPR_LOAD) /* of a table */
                continue;
            operation.operands[i] = value_of(reader, expr->args[i]);
            constants[count++] = real_of(expr->args[i]->type, operation.operands[i]);
        } else if (operation.varying < 0) {
            operation.varying = i;
        } else {
            return operation;
        }
    }
    double c = constants[0];
    Op op = expr->op;
    if (expr->kind == EXPR_CAST)
        operation.gain = expr->type == TYPE_BOOL || expr->type == TYPE_U64 ? NAN : 1;
    else if (expr->kind != EXPR_OP || !isfinite(c) || (operation.varying && !(op_facts[op].properties & COMMUTES)))
        return operation;
    else if (op == OP_ADD || op == OP_SUB || op == OP_MIN || op == OP_MAX || op == OP_RINT || op == OP_ROUND ||
             op == OP_FLOOR || op == OP_CEIL)
        operation.gain = 1;
    else if (op == OP_MUL || op == OP_QMUL)
        operation.gain = op == OP_MUL ? c : ldexp(c, -31);
    else if ((op == OP_DIV || op == OP_DIV_TRUNC) && c > 0)
        operation.gain = 1 / c;
    else if ((op == OP_SHL || op == OP_SHR || op == OP_ROUND_SHIFT) && c >= 0 && c < 8 * type_bytes(expr->type))
        operation.gain = exp2(op == OP_SHL ? c : -c);
    else if (op == OP_RESCALE || op == OP_RESCALE_UP)
        operation.gain = ldexp(c, -31 - (int)int64_clamp((int64_t)constants[1], 1, 31));
    bool floors = expr_is_op(expr, OP_SHR) || (expr_is_op(expr, OP_DIV) && !type_is_float(expr->type));
    operation.offset = expr_is_op(expr, OP_ADD)     ? c
                       : expr_is_op(expr, OP_SUB)   ? -c
                       : expr_is_op(expr, OP_FLOOR) ? -0.5
                       : floors                     ? (operation.gain - 1) / 2
                                                    : 0;
    return operation;
}

/* terms[0] * the first unknown + terms[1] * the second + terms[2] */
typedef struct Line {
    double terms[MOST_UNKNOWNS + 1];
} Line;

static Line line_of(const Reader *reader, const Expr *expr)
{
    Line line = {0}, other = {0};
    int unknown = exprs_find(reader->unknowns, expr);
    if (unknown >= 0) {
        line.terms[unknown] = 1;
        return line;
    }
    Operation operation = operation_of(reader, expr);
    line = line_of(reader, expr->args[operation.varying]);
    if (isnan(operation.gain) && !operation.varying && (expr_is_op(expr, OP_ADD) || expr_is_op(expr, OP_SUB)) &&
        expr_contains_any(expr->args[1], reader->unknowns)) {
        other = line_of(reader, expr->args[1]);
        operation.gain = 1;
    }
    for (int i = 0; i <= MOST_UNKNOWNS; i++)
        line.terms[i] = line.terms[i] * operation.gain + (expr_is_op(expr, OP_SUB) ? -1 : 1) * other.terms[i];
    line.terms[MOST_UNKNOWNS] += operation.offset;
    return line;
}

/* The operations between the sum and the result, in order. */
typedef struct Chain {
    Operation operations[MOST_OPERATIONS];
    int count;
    Scalar ends[2]; /* what they give for the least and the greatest total */
} Chain;

static Scalar operation_apply(const Operation *operation, Scalar value)
{
    Scalar operands[] = {operation->operands[0], operation->operands[1], operation->operands[2]};
    operands[operation->varying] = value;
    return apply(operation->expr, operands);
}

static int64_t chain_apply(const void *state, int64_t total)
{
    const Chain *chain = state;
    Scalar value = {.integer = total};
    for (int i = 0; i < chain->count; i++)
        value = operation_apply(&chain->operations[i], value);
    return value.integer;
}

/* False unless each operation rises, and wraps at neither end of its operand's range, and so nowhere. */
static bool chain_read(const Reader *reader, const Expr *expr, Chain *chain)
{
    if (expr == reader->unknowns.items[0])
        return true;
    Operation operation = operation_of(reader, expr);
    const Expr *operand = expr->args[operation.varying];
    if (!(operation.gain >= 0) || !chain_read(reader, operand, chain) || chain->count == MOST_OPERATIONS)
        return false;
    chain->operations[chain->count++] = operation;
    bool can_wrap = !type_is_float(expr->type) && !type_is_float(operand->type) && !expr_is_op(expr, OP_MIN) &&
                    !expr_is_op(expr, OP_MAX);
    for (int end = 0; end < 2; end++) {
        double ideal = real_of(operand->type, chain->ends[end]) * operation.gain + operation.offset;
        chain->ends[end] = operation_apply(&operation, chain->ends[end]);
        double actual = real_of(expr->type, chain->ends[end]);
        if (!isfinite(actual) || (can_wrap && fabs(actual - ideal) > 2 + 0x1p-40 * fabs(actual)))
            return false;
    }
    return true;
}

/* Adds what the weights from `first` on can give, over the sum's loops from the one at `loop`. */
static void add_reach(const int8_t *first, const int64_t *extents, const int64_t *strides, int loops, Range *reach)
{
    int64_t total = 0, size = 0;
    for (int64_t i = 0; i < *extents; i++) {
        const int8_t *weight = first + i * *strides;
        if (loops > 1) {
            add_reach(weight, extents + 1, strides + 1, loops - 1, reach);
        } else {
            total += *weight;
            size += *weight < 0 ? -*weight : *weight;
        }
    }
    reach->min -= (UINT8_MAX * size + total) / 2;
    reach->max += (UINT8_MAX * size - total) / 2;
}

static const Expr *byte_in(const Expr *expr)
{
    return expr->kind == EXPR_CAST && expr->args[0]->type == TYPE_I8 ? expr->args[0] : NULL;
}

static const Expr *weight_in(const Layer *layer, const Expr *term)
{
    for (int side = 1; side >= 0 && expr_is_op(term, OP_MUL); side--) {
        const Expr *weight = byte_in(term->args[side]);
        if (weight && weight->kind == EXPR_LOAD && layer_constant(layer, weight->buffer))
            return weight;
    }
    return NULL;
}

Range *epilogue_reach(Context *cx, const Layer *layer, const Epilogue *epilogue)
{
    const Expr *sum = epilogue->total, *weight = weight_in(layer, sum->args[0]);
    Linear position = weight ? linear_of(cx, expr_flat_position(cx, weight)) : (Linear){0};
    vec_each (term, position.terms)
        if (term->atom->kind != EXPR_VAR)
            return NULL;
    int64_t *extents = cx_array(cx, int64_t, sum->count), *strides = cx_array(cx, int64_t, sum->count);
    int loops = 0;
    for (int i = 1; i < sum->count; i++) {
        extents[loops] = loop_constant_extent(cx, stmt_find_loop(epilogue->nest, sum->args[i]));
        strides[loops] = linear_coefficient(position, sum->args[i]);
        loops++;
    }
    const int8_t *weights = weight ? layer_constant(layer, weight->buffer)->data : &(int8_t){1};
    int64_t step = epilogue->channel ? linear_coefficient(position, epilogue->channel) : 0;
    Range *reach = cx_try_array(cx, Range, epilogue->channels);
    for (int64_t o = 0; reach && o < epilogue->channels; o++)
        add_reach(weights + position.constant + o * step, extents, strides, loops, &reach[o]);
    return reach;
}

/* Where the line goes well past the results, something has clamped them. */
static void note_clamps(Epilogue *epilogue, Range results, double line_min, double line_max)
{
    if (line_min < (double)results.min - 0.75)
        epilogue->limits.min = int64_max(epilogue->limits.min, results.min);
    if (line_max > (double)results.max + 0.75)
        epilogue->limits.max = int64_min(epilogue->limits.max, results.max);
}

static const char *fit_sum(Reader *reader, Epilogue *epilogue)
{
    const Expr *value = epilogue->store->store.value;
    const Range *reach = epilogue_reach(reader->cx, reader->layer, epilogue);
    Range all = {INT8_MAX, INT8_MIN};
    for (int is_fitting = 0; is_fitting < 2; is_fitting++) { /* the limits come from all the channels */
        for (int64_t o = 0; o < epilogue->channels && !cx_should_stop(reader->cx); o++) {
            if (!reach || !range_fits(reach[o], TYPE_I32))
                return "its sum could overflow";
            reader->channel = o;
            epilogue->weights[o] = (int32_t) - (reach[o].min + reach[o].max);
            Chain chain = {.ends = {{.integer = reach[o].min}, {.integer = reach[o].max}}};
            if (!chain_read(reader, value, &chain))
                return NO_LINE;
            Line line = line_of(reader, value);
            double slope = line.terms[0], offset = line.terms[MOST_UNKNOWNS];
            Range results = {chain.ends[0].integer, chain.ends[1].integer};
            if (!is_fitting) {
                note_clamps(epilogue, results, slope * (double)reach[o].min + offset,
                            slope * (double)reach[o].max + offset);
                all = (Range){int64_min(all.min, results.min), int64_max(all.max, results.max)};
                continue;
            }
            Staircase stairs = {reach[o], results, .slope = slope};
            for (int64_t k = results.min + 1, miss = 0; k <= results.max; k++) {
                int64_t guess = (int64_t)fmax(fmin(ceil(((double)k - 0.5 - offset) / slope), INT32_MAX), INT32_MIN);
                int64_t first = first_total_with(chain_apply, &chain, k, reach[o], guess + miss);
                stairs.first_with[k - INT8_MIN] = first;
                stairs.last_without[k - INT8_MIN] = first - 1;
                miss = first - guess;
            }
            if (!staircase_fit(&stairs, epilogue->limits, &epilogue->scalings[o]))
                return OVERFLOWS;
        }
        if (all.min < epilogue->limits.min || all.max > epilogue->limits.max)
            return "its channels are clamped to different limits";
    }
    return NULL;
}

/* The whole numbers that stand best for the line's slopes. Returns the scale that goes with them. */
static double choose_weights(Line line, double terms_per_step, int64_t *weights)
{
    double largest = fmax(fabs(line.terms[0]), fabs(line.terms[1])), least_cost = INFINITY, best = 0;
    for (int most = 1; most <= MOST_TERMS * INT8_MAX; most++) {
        double a = rint(line.terms[0] / largest * most), b = rint(line.terms[1] / largest * most);
        double scale = (fabs(line.terms[0]) + fabs(line.terms[1])) / (fabs(a) + fabs(b));
        double error = -INT8_MIN * (fabs(a * scale - line.terms[0]) + fabs(b * scale - line.terms[1])) + scale / 2;
        double terms = ceil(fabs(a) / INT8_MAX) + ceil(fabs(b) / INT8_MAX), cost = terms + terms_per_step * error;
        if (terms <= MOST_TERMS && cost < least_cost) {
            least_cost = cost;
            best = scale;
            weights[0] = (int64_t)a;
            weights[1] = (int64_t)b;
        }
    }
    return best;
}

static void spell_total(const Reader *reader, const int64_t *weights, Epilogue *epilogue)
{
    Context *cx = reader->cx;
    epilogue->total = NULL;
    epilogue->terms = 0;
    for (int i = 0; i < reader->unknowns.count; i++)
        for (int64_t left = weights[i], part; left; left -= part, epilogue->terms++) {
            part = int64_clamp(left, -INT8_MAX, INT8_MAX);
            const Expr *term = expr_with(cx, OP_MUL, expr_cast(cx, TYPE_I32, reader->unknowns.items[i]), part);
            epilogue->total = epilogue->total ? expr_add(cx, epilogue->total, term) : term;
        }
}

static const char *fit_elementwise(Reader *reader, Epilogue *epilogue, double terms_per_step)
{
    const Expr *value = epilogue->store->store.value;
    Line line = line_of(reader, value);
    int64_t weights[MOST_UNKNOWNS] = {0}, *bytes = reader->values;
    Staircase stairs = {
        {INT64_MAX, INT64_MIN}, {INT8_MAX, INT8_MIN}, .slope = choose_weights(line, terms_per_step, weights)};
    if (!(stairs.slope > 0))
        return NO_LINE;
    int64_t least[BYTE_VALUES], most[BYTE_VALUES]; /* of the totals that give each result */
    for (int k = 0; k < BYTE_VALUES; k++) {
        least[k] = INT64_MAX;
        most[k] = INT64_MIN;
    }
    for (bytes[0] = INT8_MIN; bytes[0] <= INT8_MAX; bytes[0]++)
        for (bytes[1] = reader->unknowns.count > 1 ? INT8_MIN : INT8_MAX; bytes[1] <= INT8_MAX; bytes[1]++) {
            int64_t result = value_of(reader, value).integer, total = bytes[0] * weights[0] + bytes[1] * weights[1];
            least[result - INT8_MIN] = int64_min(least[result - INT8_MIN], total);
            most[result - INT8_MIN] = int64_max(most[result - INT8_MIN], total);
            stairs.results = (Range){int64_min(stairs.results.min, result), int64_max(stairs.results.max, result)};
        }
    for (int k = 0, down = BYTE_VALUES - 1; k < BYTE_VALUES; k++, down--) {
        stairs.last_without[k] = stairs.totals.max;
        stairs.totals.max = int64_max(stairs.totals.max, most[k]);
        stairs.first_with[down] = stairs.totals.min = int64_min(stairs.totals.min, least[down]);
    }
    note_clamps(epilogue, stairs.results, stairs.slope * (double)stairs.totals.min + line.terms[MOST_UNKNOWNS],
                stairs.slope * (double)stairs.totals.max + line.terms[MOST_UNKNOWNS]);
    spell_total(reader, weights, epilogue);
    return staircase_fit(&stairs, epilogue->limits, epilogue->scalings) ? NULL : OVERFLOWS;
}

/* The loads of what is no constant. */
static ExprList varying_loads(Context *cx, const Layer *layer, const Expr *expr)
{
    ExprList varying = {0};
    vec_each (load, expr_find_all(cx, expr, EXPR_LOAD))
        if (!layer_constant(layer, (*load)->buffer))
            vec_push(cx, &varying, *load);
    return varying;
}

const char *epilogue_fit(Context *cx, const Layer *layer, Epilogue *epilogue, double terms_per_step)
{
    Reader reader = {cx, layer, epilogue, .unknowns = {&epilogue->total, 1, 0}};
    epilogue->limits = (Range){INT8_MIN, INT8_MAX};
    epilogue->scalings = cx_try_array(cx, Scaling, epilogue->channels);
    epilogue->weights = cx_try_array(cx, int32_t, epilogue->channels);
    if (!epilogue->scalings || !epilogue->weights)
        return "there is not enough memory";
    if (epilogue->data)
        return fit_sum(&reader, epilogue);
    reader.unknowns = varying_loads(cx, layer, epilogue->store->store.value);
    return fit_elementwise(&reader, epilogue, terms_per_step);
}

static bool read_sum(Context *cx, const Layer *layer, const Expr *value, Epilogue *epilogue)
{
    const Expr *sum = epilogue->total, *term = sum->args[0], *weight = weight_in(layer, term);
    epilogue->data = byte_in(weight ? term->args[byte_in(term->args[0]) == weight] : term);
    const Expr *rest = expr_replace(cx, value, sum, expr_load(cx, buffer_new(cx, "total", sum->type, 0, NULL), NULL));
    if (sum->op != OP_ADD || sum->type != TYPE_I32 || !epilogue->data || varying_loads(cx, layer, rest).count != 1)
        return false;
    for (const Stmt *loop = epilogue->nest; loop != epilogue->store; loop = loop->loop.body) {
        const Expr *var = loop->loop.var;
        if (reduction_runs_over(sum, var)) {
            epilogue->terms *= loop_constant_extent(cx, loop);
        } else if (expr_contains(rest, var) || (weight && expr_contains(weight, var))) {
            if (epilogue->channel)
                return false;
            epilogue->channel = var;
            epilogue->channels = loop_constant_extent(cx, loop);
        }
    }
    return true;
}

static bool read_elementwise(Context *cx, const Layer *layer, const Epilogue *epilogue)
{
    const Expr *target = epilogue->store->store.target, *value = epilogue->store->store.value, *rest = value;
    Reader reader = {cx, layer, epilogue, .unknowns = varying_loads(cx, layer, value)};
    if (!stage_elementwise_store(epilogue->nest) || !reader.unknowns.count || reader.unknowns.count > MOST_UNKNOWNS)
        return false;
    vec_each (load, reader.unknowns) {
        if ((*load)->type != TYPE_I8 || expr_flat_position(cx, *load) != expr_flat_position(cx, target))
            return false;
        rest = expr_replace(cx, rest, *load, expr_load(cx, buffer_new(cx, "byte", TYPE_I8, 0, NULL), NULL));
    }
    if (expr_find(rest, EXPR_VAR))
        return false;
    Line line = line_of(&reader, value); /* a copy or a clamp has nothing to round */
    return isfinite(line.terms[0] + line.terms[1]) && (reader.unknowns.count > 1 || line.terms[0] != 1);
}

bool epilogue_read_part(Context *cx, const Layer *layer, const Expr *part, Epilogue *epilogue)
{
    const Stmt *body = layer->kernel->body, *nest = stmt_at(body, stmt_count(body) - 1), *store = stage_store(cx, nest);
    if (!store || !reduction_of(store) || !expr_contains(part, reduction_of(store)))
        return false;
    *epilogue = (Epilogue){nest, store, reduction_of(store), .channels = 1, .terms = 1};
    return read_sum(cx, layer, part, epilogue) && !cx->failed;
}

bool epilogue_read(Context *cx, const Layer *layer, Epilogue *epilogue)
{
    const Stmt *body = layer->kernel->body, *store = kernel_sole_store(cx, layer->kernel);
    if (!store || store->store.updates || store->store.target->type != TYPE_I8)
        return false;
    *epilogue = (Epilogue){stmt_at(body, stmt_count(body) - 1), store, reduction_of(store), .channels = 1, .terms = 1};
    return stage_store(cx, epilogue->nest) == store &&
           (epilogue->total ? read_sum(cx, layer, store->store.value, epilogue)
                            : read_elementwise(cx, layer, epilogue)) &&
           !cx->failed;
}
