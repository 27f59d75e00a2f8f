#include "rewrite/sum.h"

#include "analysis/prove.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"

int64_t sum_extent(Context *cx, const ProductSum *sum, const Expr *var)
{
    return loop_largest_extent(cx, stmt_find_loop(sum->nest, var));
}

int64_t sum_iterations(Context *cx, const ProductSum *sum)
{
    int64_t iterations = 1;
    for (const Stmt *loop = sum->nest; loop != sum->store; loop = loop->loop.body)
        if (__builtin_mul_overflow(iterations, loop_largest_extent(cx, loop), &iterations))
            return INT64_MAX;
    return iterations;
}

bool sum_is_per_channel(const ProductSum *sum)
{
    return sum->window.count == sum->reduce->count - 1;
}

const Expr *sum_term(Context *cx, const ProductSum *sum, const Expr *element, int64_t zero_point)
{
    const Expr *data = expr_plus(cx, expr_cast(cx, sum->reduce->type, element), -zero_point);
    return sum->has_data_first ? expr_mul(cx, data, sum->weights) : expr_mul(cx, sum->weights, data);
}

const Proc *sum_replace(Context *cx, const ProductSum *sum, const Stmt *stages)
{
    const Stmt *body = stmt_replace(cx, sum->kernel->body, sum->nest, stages);
    if (sum->copy) {
        const Stmt *let = stmt_find_let(body, stmt_find(sum->copy, STMT_STORE)->store.target->buffer);
        body = stmt_replace(cx, stmt_replace(cx, body, sum->copy, stmt_empty()), let, stmt_empty());
    }
    return proc_with_body(cx, sum->kernel, body);
}

Overhang sum_overhang(Context *cx, const ProductSum *sum, const Scope *scope, const Expr *load)
{
    Overhang overhang = {.inside = expr_bool(cx, true)};
    for (int i = 0; i < sum->window.count && !cx->failed; i++) {
        int axis = sum->window.items[i].axis;
        int64_t size = load->buffer->shape[axis]->value.integer;
        Range range = range_of(cx, scope, load->args[axis]);
        int64_t before = overhang.before[axis] = int64_max(0, -range.min);
        overhang.after[axis] = int64_max(0, range.max - (size - 1));
        const Expr *padded = expr_plus(cx, load->args[axis], before);
        if (before)
            overhang.inside = expr_and(cx, overhang.inside, expr_with(cx, OP_GE, padded, before));
        if (overhang.after[axis])
            overhang.inside = expr_and(cx, overhang.inside, expr_with(cx, OP_LT, padded, before + size));
    }
    return overhang;
}

static bool is_zero(const Expr *expr)
{
    if (expr_is_op(expr, OP_MUL))
        return is_zero(expr->args[0]) || is_zero(expr->args[1]);
    return expr->kind == EXPR_CONST && (type_is_float(expr->type) ? expr->value.real == 0 : expr->value.integer == 0);
}

/* The term without the choices around `load` that would make it 0, and in `inside` when none does. NULL if there is
 * another kind of choice. */
static const Expr *without_guards(Context *cx, const Expr *term, const Expr *load, const Expr **inside)
{
    for (const Expr *part = term; part != load && !cx->failed;) {
        int side = 0;
        while (!expr_contains(part->args[side], load))
            side++;
        if (!expr_is_op(part, OP_SELECT)) {
            part = part->args[side];
            continue;
        }
        const Expr *condition = part->args[0];
        if (!side || expr_find(condition, EXPR_LOAD) || !is_zero(expr_replace(cx, term, part, part->args[3 - side])))
            return NULL;
        *inside = expr_and(cx, *inside, side == 1 ? condition : expr_unary(cx, OP_NOT, condition));
        part = term = expr_replace(cx, term, part, part->args[side]);
        if (!expr_contains(term, load))
            return NULL;
    }
    return cx->failed ? NULL : term;
}

static bool read_factors(ProductSum *sum, const Expr *term)
{
    if (!expr_is_op(term, OP_MUL))
        return false;
    sum->has_data_first = expr_contains(term->args[0], sum->data);
    const Expr *factor = term->args[!sum->has_data_first];
    sum->weights = term->args[sum->has_data_first];
    sum->zero_point = 0;
    bool adds = expr_is_op(factor, OP_ADD);
    if ((adds || expr_is_op(factor, OP_SUB)) && expr_get_int(factor->args[1], &sum->zero_point)) {
        sum->zero_point = adds && sum->zero_point > INT64_MIN ? -sum->zero_point : sum->zero_point;
        factor = factor->args[0];
    }
    Type type = sum->data->type;
    bool can_be_stored = type_is_float(type) || (type_bytes(type) <= 2 && sum->zero_point >= type_min(type) &&
                                                 sum->zero_point <= type_max(type));
    return (factor->kind == EXPR_CAST ? factor->args[0] : factor) == sum->data && can_be_stored &&
           type_holds_all_of(term->type, type) && !expr_reads(sum->weights, sum->data->buffer);
}

static void read_window(Context *cx, ProductSum *sum)
{
    for (int axis = 0; axis < sum->data->count; axis++) {
        Linear subscript = linear_of(cx, sum->data->args[axis]);
        if (subscript.terms.count != 2)
            continue;
        int first_is_tap = reduction_runs_over(sum->reduce, subscript.terms.items[0].atom);
        Term position = subscript.terms.items[first_is_tap], tap = subscript.terms.items[!first_is_tap];
        if (reduction_runs_over(sum->reduce, tap.atom) && !reduction_runs_over(sum->reduce, position.atom) &&
            position.atom->kind == EXPR_VAR && position.coefficient > 0 && !expr_contains(sum->weights, position.atom))
            vec_push(cx, &sum->window,
                     (SlidingAxis){axis, position.atom, tap.atom, position.coefficient, tap.coefficient});
    }
}

/* Without its guard a term must still read only weights that exist. */
static bool weights_are_inside(Context *cx, const ProductSum *sum, const Scope *scope)
{
    vec_each (load, expr_find_all(cx, sum->weights, EXPR_LOAD))
        for (int axis = 0; axis < (*load)->count; axis++) {
            Range range = range_of(cx, scope, (*load)->args[axis]);
            if (range.min < 0 || range.max >= range_of(cx, scope, (*load)->buffer->shape[axis]).min)
                return false;
        }
    return true;
}

static bool read_with_data(Context *cx, ProductSum *sum, const Expr *term, const Expr *load)
{
    const Expr *guard = expr_bool(cx, true);
    sum->data = load;
    term = expr_find(expr_flat_position(cx, load), EXPR_LOAD) ? NULL : without_guards(cx, term, load, &guard);
    if (!term || !read_factors(sum, term))
        return false;
    read_window(cx, sum);
    vec_each (sliding, sum->window)
        if (load->buffer->shape[sliding->axis]->is_open ||
            stmt_find_loop(sum->nest, sliding->position)->loop.end->is_open)
            return false;
    const Scope *scope = scope_at(cx, sum->kernel, sum->store);
    const Expr *inside = sum_overhang(cx, sum, scope, load).inside;
    sum->is_padded = !expr_is_int(inside, 1);
    if (sum->is_padded ? !weights_are_inside(cx, sum, scope) : guard != inside)
        return false;
    /* The kernel has been checked, so its guard holds nowhere else. */
    return guard == inside || !counterexample_at(cx, sum->kernel, sum->store,
                                                 expr_binary(cx, OP_OR, guard, expr_unary(cx, OP_NOT, inside)));
}

/* Looks through a stage that fills the load's buffer from one other, for this sum alone, and that does all of its
 * padding. */
static bool read_through_copy(Context *cx, ProductSum *sum, const Expr *load)
{
    const Stmt *body = sum->kernel->body;
    int position = stage_only_writer(body, load->buffer);
    const Expr *guard = expr_bool(cx, true);
    if (position < 0 || !stmt_find_let(body, load->buffer) ||
        without_guards(cx, sum->reduce->args[0], load, &guard) != sum->reduce->args[0])
        return false;
    sum->copy = stmt_at(body, position);
    const Stmt *store = stage_elementwise_store(sum->copy);
    ExprList sources = {0};
    if (store)
        expr_collect(cx, store->store.value, EXPR_LOAD, &sources);
    if (sources.count != 1)
        return false;
    for (int i = position; i < stmt_count(body); i++)
        if (stmt_writes(stmt_at(body, i), sources.items[0]->buffer))
            return false;
    const Expr *value = expr_at_element(cx, store->store.value, store->store.target, load);
    const Expr *term = expr_replace(cx, sum->reduce->args[0], load, value);
    const Expr *source = expr_at_element(cx, sources.items[0], store->store.target, load);
    const Stmt *without = stmt_replace_expr(cx, body, sum->reduce->args[0], term);
    return !stmt_reads(without, load->buffer) && expr_contains(term, source) && read_with_data(cx, sum, term, source) &&
           sum->is_padded;
}

/* Of two factors that could each be the data, that which slides is, or else that which is no constant. */
static int rate_as_data(Context *cx, const Layer *layer, const ProductSum *sum)
{
    return 1 + 2 * (sum->window.count > 0) + !layer_reads_only_constants(cx, layer, sum->data);
}

/* Only the rows of the data may be open. */
static bool has_open_weights(Context *cx, const ProductSum *sum)
{
    vec_each (load, expr_find_all(cx, sum->weights, EXPR_LOAD))
        if (buffer_is_open((*load)->buffer))
            return true;
    return sum->weights->is_open;
}

bool sum_read(Context *cx, const Layer *layer, const Stmt *nest, ProductSum *sum)
{
    const Stmt *store = stage_store(cx, nest);
    const Expr *reduce = store ? reduction_of(store) : NULL;
    ExprList loads = {0};
    for (const Stmt *loop = nest; reduce && loop != store; loop = loop->loop.body)
        if (loop->loop.end->is_open && reduction_runs_over(reduce, loop->loop.var))
            return false;
    if (reduce && reduce->op == OP_ADD && !expr_reads(store->store.value, store->store.target->buffer))
        expr_collect(cx, reduce->args[0], EXPR_LOAD, &loads);
    int best = 0;
    vec_each (load, loads) {
        ProductSum through = {layer->kernel, nest, store, .reduce = reduce, .read = *load}, direct = through;
        const ProductSum *found = read_through_copy(cx, &through, *load)                ? &through
                                  : read_with_data(cx, &direct, reduce->args[0], *load) ? &direct
                                                                                        : NULL;
        if (found && !has_open_weights(cx, found) && rate_as_data(cx, layer, found) > best) {
            best = rate_as_data(cx, layer, found);
            *sum = *found;
        }
    }
    return best && !cx->failed;
}
