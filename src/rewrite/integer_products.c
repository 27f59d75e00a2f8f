/* Multiply stored weights as the integers that they are, by rounding the data to integers as the model runs.
 *
 *                                         step[n] = max[c](abs(x[n, c])) / most
 *     sum[c](x[n, c] * f32(w[o, c]))  =>  q[n, c] = i16(rint(x[n, c] / step[n]))
 *                                         step[n] * f32(sum[c](i32(q[n, c]) * i32(w[o, c])))
 *
 * Bytes meet 16 bits, since a few large values in a row would leave little of 8 for the others. Nibbles have a scale
 * for each block, so their data gets 8 bits and a step for each block, and the blocks' sums are added up as floats.
 *
 * This changes results a little, so the weights must allow it, and the target must have the dot product. */
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "ops/definition.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"
#include "rewrite/widening.h"
#include "schedule/matching/product.h"

enum { LEAST_STEPS = 1023, LEAST_RESULTS = 16 };

typedef struct Rounder {
    Context *cx;
    Map names;
    StmtList loops, stages; /* the nest's, and those that come in its place */
    const Stmt *store;
    const Expr *reduce;
    WidenedTerm term;
    const Expr *along;    /* the variable that the sum runs over */
    int64_t terms, block; /* `block` is 0 if no scale changes along the sum */
} Rounder;

/* The terms in one call of the target's dot product for these types; 0 if it has none. */
static int64_t dot_product_depth(Context *cx, const Target *target, Type data, Type weights)
{
    static const int64_t wanted[DIRECTION_COUNT] = {1, 1, 1, 1};
    ProductInstr product;
    vec_each (instr, target->instrs)
        if (!(*instr)->queue && instr_multiplies(cx, *instr) &&
            !product_read_instr(cx, *instr, false, wanted, &product) && product.operands[DATA]->type == data &&
            product.operands[WEIGHTS]->type == weights && product.operands[RESULTS]->type == TYPE_I32)
            return product.extents[DEPTH];
    return 0;
}

static int64_t most_steps(const Rounder *rounder)
{
    int64_t without_overflow = INT32_MAX / -INT8_MIN / rounder->terms;
    return rounder->block ? INT8_MAX : without_overflow < INT16_MAX ? without_overflow : INT16_MAX;
}

static const char *obstacle_to_rounding(const Rewriting *rewriting, Rounder *rounder)
{
    Context *cx = rounder->cx;
    const WidenedTerm *term = &rounder->term;
    if (rewriting->strict_fp || rewriting->keeps_small)
        return rewriting->why_plain;
    int64_t results = 1;
    vec_each (loop, rounder->loops) {
        const Expr *var = (*loop)->loop.var;
        if (var == rounder->along)
            rounder->terms = loop_constant_extent(cx, *loop);
        else if (!expr_contains(term->data, var))
            results *= loop_largest_extent(cx, *loop);
    }
    if (rounder->reduce->count != 2 || term->inside || rounder->terms < 1 || rounder->loops.count >= MAX_RANK ||
        rounder->store->store.updates || results < LEAST_RESULTS)
        return "it is no product of matrices with 16 columns or more";
    rounder->block = term->scale ? expr_divisor_of(term->scale, rounder->along) : 0;
    if (term->element->type != (rounder->block ? TYPE_U4 : TYPE_I8) ||
        (!rounder->block && (term->scale || term->zero_point)))
        return "it is for nibbles in several blocks, and for bytes with one scale in each sum and no zero point";
    Type data = rounder->block ? TYPE_I8 : TYPE_I16;
    int64_t depth = dot_product_depth(cx, rewriting->target, data, term->element->type);
    if (!depth)
        return cx_format(cx, "the target has no dot product of %s and %s", type_name(data),
                         type_name(term->element->type));
    if (rounder->block && (rounder->block % depth || rounder->terms % rounder->block))
        return cx_format(cx, "its terms are not in whole blocks of a multiple of %" PRId64, depth);
    return !rounder->block && most_steps(rounder) < LEAST_STEPS ? "its sums are too long for 32 bits" : NULL;
}

/* The element of a new buffer, which has an axis for each of these loops. */
static const Expr *add_local(Rounder *rounder, const char *name, Type type, StmtList loops)
{
    Context *cx = rounder->cx;
    const Expr *vars[MAX_RANK], *shape[MAX_RANK];
    for (int i = 0; i < loops.count; i++) {
        vars[i] = loops.items[i]->loop.var;
        shape[i] = loops.items[i]->loop.end;
    }
    const Buffer *buffer = buffer_new(cx, map_claim_name(cx, &rounder->names, name), type, loops.count, shape);
    vec_push(cx, &rounder->stages, stmt_let(cx, buffer));
    return expr_load(cx, buffer, vars);
}

static void add_stage(Rounder *rounder, StmtList loops, const Stmt *stage)
{
    for (int i = loops.count - 1; i >= 0; i--)
        stage = loop_with_body(rounder->cx, loops.items[i], stage);
    vec_push(rounder->cx, &rounder->stages, stmt_refresh(rounder->cx, stage));
}

static StmtList and_loop(Context *cx, StmtList loops, const Stmt *last)
{
    StmtList all = {0};
    vec_append(cx, &all, loops);
    vec_push(cx, &all, last);
    return all;
}

/* Each step serves one run of `inner`. Data of zeros still gets one that can be divided by. */
static const Expr *add_rounding(Rounder *rounder, StmtList rows, const Stmt *inner, const Expr **step)
{
    Context *cx = rounder->cx;
    const Expr *data = rounder->term.data;
    const Expr *largest = expr_reduce(cx, OP_MAX, expr_unary(cx, OP_ABS, data), &inner->loop.var, 1);
    StmtList all = and_loop(cx, rows, inner);
    *step = add_local(rounder, "step", TYPE_F32, rows);
    add_stage(
        rounder, all,
        stmt_store(cx, *step, FORMULA(cx, "max(a, 1e-30) / b", largest, expr_int(cx, TYPE_F32, most_steps(rounder)))));
    const Expr *rounded = add_local(rounder, "rounded", rounder->block ? TYPE_I8 : TYPE_I16, all);
    add_stage(rounder, all,
              stmt_store(cx, rounded, expr_cast(cx, rounded->type, FORMULA(cx, "i32(rint(a / b))", data, *step))));
    return rounded;
}

static const Expr *integer_sum(const Rounder *rounder, const Expr *rounded, const Expr *along)
{
    Context *cx = rounder->cx;
    const Expr *product = FORMULA(cx, "i32(a) * i32(b)", rounded, rounder->term.element);
    return expr_cast(cx, TYPE_F32, expr_reduce(cx, OP_ADD, product, &along, 1));
}

/* Returns the element that has the sum of all blocks. A zero point's share is itself times the sum of the data. */
static const Expr *add_blocks(Rounder *rounder, StmtList rows, StmtList results)
{
    Context *cx = rounder->cx;
    WidenedTerm *term = &rounder->term;
    const Expr *block = expr_var(cx, map_claim_name(cx, &rounder->names, "block")),
               *member = expr_var(cx, map_claim_name(cx, &rounder->names, "member")), *step;
    const Stmt *blocks = stmt_loop(cx, block, expr_index(cx, rounder->terms / rounder->block), stmt_empty()),
               *members = stmt_loop(cx, member, expr_index(cx, rounder->block), stmt_empty());
    const Expr *position = expr_add(cx, expr_with(cx, OP_MUL, block, rounder->block), member);
    const Expr *first = expr_with(cx, OP_MUL, block, rounder->block), *zero_point = term->zero_point;
    term->data = expr_replace(cx, term->data, rounder->along, position);
    term->element = expr_replace(cx, term->element, rounder->along, position);
    rows = and_loop(cx, rows, blocks);
    const Expr *rounded = add_rounding(rounder, rows, members, &step), *sum = integer_sum(rounder, rounded, member);
    if (zero_point) {
        const Expr *share = add_local(rounder, "share", TYPE_F32, rows);
        const Expr *of_data = expr_reduce(cx, OP_ADD, expr_cast(cx, TYPE_F32, rounded), &member, 1);
        bool is_number = zero_point->kind == EXPR_CONST;
        add_stage(rounder, and_loop(cx, rows, members),
                  stmt_store(cx, share, is_number ? expr_mul(cx, of_data, zero_point) : of_data));
        sum = expr_sub(cx, sum,
                       is_number ? share : expr_mul(cx, share, expr_replace(cx, zero_point, rounder->along, first)));
    }
    const Expr *total = add_local(rounder, "total", TYPE_F32, results);
    const Expr *scale = expr_replace(cx, term->scale, rounder->along, first);
    const char *start = cx_format(cx, "%s_start", total->buffer->name);
    add_stage(rounder, results, stmt_labelled(cx, stmt_store(cx, total, expr_int(cx, TYPE_F32, 0)), start));
    add_stage(rounder, and_loop(cx, and_loop(cx, results, blocks), members),
              stmt_store(cx, total, FORMULA(cx, "a + b * (c * d)", total, sum, step, scale)));
    return total;
}

static const Stmt *rounded_stages(Rounder *rounder)
{
    Context *cx = rounder->cx;
    StmtList rows = {0}, results = {0};
    const Stmt *inner = NULL;
    vec_each (loop, rounder->loops) {
        if ((*loop)->loop.var == rounder->along) {
            inner = *loop;
            continue;
        }
        vec_push(cx, &results, *loop);
        if (expr_contains(rounder->term.data, (*loop)->loop.var))
            vec_push(cx, &rows, *loop);
    }
    const Expr *sum, *step;
    if (rounder->block) {
        sum = add_blocks(rounder, rows, results);
    } else {
        sum = integer_sum(rounder, add_rounding(rounder, rows, inner, &step), rounder->along);
        sum = expr_mul(cx, step, sum);
    }
    add_stage(rounder, rounder->block ? results : rounder->loops,
              stmt_replace_expr(cx, rounder->store, rounder->reduce, sum));
    return stmt_seq(cx, rounder->stages);
}

bool rewrite_integer_products(const Rewriting *rewriting)
{
    Context *cx = rewriting->cx;
    Layer *layer = rewriting->layer;
    const Proc *before = layer->kernel;
    for (int i = 0; i < stmt_count(before->body) && !cx->failed; i++) {
        const Stmt *nest = stmt_at(before->body, i);
        Rounder rounder = {cx, .store = stage_store(cx, nest)};
        rounder.reduce = rounder.store ? reduction_of(rounder.store) : NULL;
        if (!rounder.reduce || !widened_term_read(cx, layer, rounder.reduce, &rounder.term) ||
            !layer_constant(layer, rounder.term.element->buffer)->may_round_data)
            continue;
        rounder.loops = stmt_enclosing_loops(cx, nest, rounder.store);
        rounder.along = rounder.reduce->args[1];
        const char *why_not = obstacle_to_rounding(rewriting, &rounder);
        remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, "data rounded to integers", why_not, NULL});
        if (why_not || cx->failed)
            continue;
        rounder.names = kernel_names(cx, layer->kernel);
        layer->kernel =
            proc_with_body(cx, layer->kernel, stmt_replace(cx, layer->kernel->body, nest, rounded_stages(&rounder)));
    }
    if (layer->kernel == before)
        return false;
    layer->kernel = simplify_proc(cx, layer->kernel);
    return true;
}
