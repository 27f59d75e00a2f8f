/* A condition becomes a set of integer points, with a dimension for each variable and one for each opaque part.
 * An opaque part that reads data gets a new dimension wherever it occurs, since equal loads need not be equal values.
 * isl passes NULL along after an error or too much work, so only final results are checked. */
#include "analysis/solver.h"

#include "analysis/products.h"
#include "base/arena.h"
#include "base/map.h"
#include "ir/linear.h"
#include "ir/range.h"
#include "ir/size.h"

#include <isl/aff.h>
#include <isl/ctx.h>
#include <isl/mat.h>
#include <isl/options.h>
#include <isl/point.h>
#include <isl/set.h>
#include <isl/space.h>
#include <isl/val.h>

/* isl's numbers are GMP's, which aborts when it is refused memory. So each question starts with this much to spare. */
enum { ROOM_BYTES = 32 << 20 };

struct Solver {
    isl_ctx *isl;
    Map solutions; /* condition -> Solution */
    Map twins;
};

typedef struct Translation {
    Context *cx;
    isl_ctx *isl;
    isl_local_space *space;
    ExprList dimensions; /* the variables, then the opaque parts met so far */
    isl_set *bounds;     /* what is known of the opaque parts */
} Translation;

static void release_isl(void *isl)
{
    isl_ctx_free(isl);
}

static struct Solver *solver_of(Context *cx)
{
    if (!cx->solver)
        cx->solver = cx_new(cx, struct Solver);
    return cx->solver;
}

static isl_ctx *isl_of(Context *cx)
{
    struct Solver *solver = solver_of(cx);
    if (!cx_check_room(cx, ROOM_BYTES))
        return NULL;
    if (!solver->isl) {
        solver->isl = isl_ctx_alloc();
        if (!solver->isl) {
            cx_fail_for_memory(cx);
            return NULL;
        }
        cx_on_destroy(cx, release_isl, solver->isl);
        isl_options_set_on_error(solver->isl, ISL_ON_ERROR_CONTINUE);
        isl_ctx_set_max_operations(solver->isl, MAX_SOLVER_OPERATIONS);
    }
    return solver->isl;
}

static void renew_budget(isl_ctx *isl)
{
    isl_ctx_reset_error(isl);
    isl_ctx_reset_operations(isl);
}

const Expr *var_twin(Context *cx, const Expr *var)
{
    Map *twins = &solver_of(cx)->twins;
    const Expr *twin = map_get(twins, var);
    if (!twin) {
        twin = expr_var(cx, var->name);
        if (!cx->failed)
            map_put(cx, twins, var, twin);
    }
    return twin;
}

static bool is_positive_constant(const Expr *expr)
{
    int64_t value = 0;
    return expr_get_int(expr, &value) && value > 0;
}

/* Whether this node alone can be translated; its operands may still be opaque. */
static bool is_transparent(const Expr *expr)
{
    if (expr->kind != EXPR_OP)
        return expr->kind == EXPR_CONST || expr->kind == EXPR_VAR;
    Op op = expr->op;
    if (expr->type == TYPE_BOOL)
        return (op_facts[op].properties & COMPARES) ? expr->args[0]->type == TYPE_INDEX : true;
    if (op == OP_MUL)
        return expr->args[0]->kind == EXPR_CONST || expr->args[1]->kind == EXPR_CONST;
    if (op == OP_DIV || op == OP_MOD)
        return is_positive_constant(expr->args[1]);
    return op == OP_ADD || op == OP_SUB || op == OP_NEG || op == OP_MIN || op == OP_MAX || op == OP_SELECT;
}

static int count_opaque(const Expr *expr)
{
    if (!is_transparent(expr))
        return 1;
    int count = 0;
    for (int i = 0; i < expr->count; i++)
        count += count_opaque(expr->args[i]);
    return count;
}

static isl_val *value_of(Translation *t, int64_t value)
{
    return isl_val_int_from_si(t->isl, value);
}

static isl_aff *constant_aff(Translation *t, int64_t value)
{
    return isl_aff_val_on_domain(isl_local_space_copy(t->space), value_of(t, value));
}

static isl_aff *dimension_aff(Translation *t, int position)
{
    return isl_aff_var_on_domain(isl_local_space_copy(t->space), isl_dim_set, (unsigned)position);
}

static isl_set *universe(Translation *t)
{
    return isl_set_universe(isl_local_space_get_space(t->space));
}

static isl_aff *translate_opaque(Translation *t, const Expr *expr)
{
    int position = expr_find(expr, EXPR_LOAD) ? -1 : exprs_find(t->dimensions, expr);
    if (position >= 0)
        return dimension_aff(t, position);
    position = t->dimensions.count;
    vec_push(t->cx, &t->dimensions, expr);
    Range range = expr->type == TYPE_BOOL ? (Range){0, 1} : range_of(t->cx, NULL, expr);
    if (range.min != INT64_MIN)
        t->bounds = isl_set_lower_bound_val(t->bounds, isl_dim_set, (unsigned)position, value_of(t, range.min));
    if (range.max != INT64_MAX)
        t->bounds = isl_set_upper_bound_val(t->bounds, isl_dim_set, (unsigned)position, value_of(t, range.max));
    return dimension_aff(t, position);
}

static bool has_pieces(const Expr *index)
{
    if (index->kind != EXPR_OP || !is_transparent(index))
        return false;
    if (index->op == OP_MIN || index->op == OP_MAX || index->op == OP_SELECT)
        return true;
    return has_pieces(index->args[0]) || (index->count > 1 && has_pieces(index->args[1]));
}

/* The common case, which is several times quicker than the piecewise one. */
static isl_aff *translate_affine(Translation *t, const Expr *index)
{
    if (index->kind == EXPR_CONST)
        return constant_aff(t, index->value.integer);
    if (index->kind == EXPR_VAR)
        return dimension_aff(t, exprs_find(t->dimensions, index));
    if (!is_transparent(index))
        return translate_opaque(t, index);
    isl_aff *a = translate_affine(t, index->args[0]);
    if (index->op == OP_NEG)
        return isl_aff_neg(a);
    if (index->op == OP_DIV)
        return isl_aff_floor(isl_aff_scale_down_val(a, value_of(t, index->args[1]->value.integer)));
    if (index->op == OP_MOD)
        return isl_aff_mod_val(a, value_of(t, index->args[1]->value.integer));
    isl_aff *b = translate_affine(t, index->args[1]);
    return index->op == OP_ADD ? isl_aff_add(a, b) : index->op == OP_SUB ? isl_aff_sub(a, b) : isl_aff_mul(a, b);
}

static isl_set *translate_condition(Translation *t, const Expr *condition, bool holds);

static isl_pw_aff *translate_index(Translation *t, const Expr *index)
{
    if (!has_pieces(index))
        return isl_pw_aff_from_aff(translate_affine(t, index));
    if (index->op == OP_SELECT) {
        isl_pw_aff *choice = isl_set_indicator_function(translate_condition(t, index->args[0], true));
        isl_pw_aff *chosen = translate_index(t, index->args[1]);
        return isl_pw_aff_cond(choice, chosen, translate_index(t, index->args[2]));
    }
    isl_pw_aff *a = translate_index(t, index->args[0]);
    if (index->op == OP_NEG)
        return isl_pw_aff_neg(a);
    if (index->op == OP_DIV)
        return isl_pw_aff_floor(isl_pw_aff_scale_down_val(a, value_of(t, index->args[1]->value.integer)));
    if (index->op == OP_MOD)
        return isl_pw_aff_mod_val(a, value_of(t, index->args[1]->value.integer));
    isl_pw_aff *b = translate_index(t, index->args[1]);
    if (index->op == OP_MIN || index->op == OP_MAX)
        return index->op == OP_MIN ? isl_pw_aff_min(a, b) : isl_pw_aff_max(a, b);
    return index->op == OP_ADD   ? isl_pw_aff_add(a, b)
           : index->op == OP_SUB ? isl_pw_aff_sub(a, b)
                                 : isl_pw_aff_mul(a, b);
}

static isl_set *translate_comparison(Translation *t, const Expr *comparison, bool holds)
{
    Op op = comparison->op;
    bool is_equality = op == OP_EQ || op == OP_NE;
    bool is_strict = (op == OP_LT || op == OP_GT) == holds;
    int low = is_equality || (op == OP_LT || op == OP_LE) == holds ? 0 : 1;
    const Expr *left = comparison->args[low], *right = comparison->args[1 - low];
    if (has_pieces(left) || has_pieces(right)) {
        isl_pw_aff *a = translate_index(t, left), *b = translate_index(t, right);
        if (is_equality)
            return (op == OP_EQ) == holds ? isl_pw_aff_eq_set(a, b) : isl_pw_aff_ne_set(a, b);
        return is_strict ? isl_pw_aff_lt_set(a, b) : isl_pw_aff_le_set(a, b);
    }
    isl_aff *a = translate_affine(t, left), *b = translate_affine(t, right);
    if (is_equality)
        return (op == OP_EQ) == holds ? isl_aff_eq_set(a, b) : isl_aff_ne_set(a, b);
    return is_strict ? isl_aff_lt_set(a, b) : isl_aff_le_set(a, b);
}

/* Adds the row for `sum`, unless a term is more than a variable. */
static bool add_row(Translation *t, isl_mat **rows, Linear sum)
{
    vec_each (term, sum.terms)
        if (term->atom->kind != EXPR_VAR)
            return false;
    int row = isl_mat_rows(*rows);
    *rows = isl_mat_set_element_val(isl_mat_add_zero_rows(*rows, 1), row, 0, value_of(t, sum.constant));
    vec_each (term, sum.terms)
        *rows = isl_mat_set_element_val(*rows, row, 1 + exprs_find(t->dimensions, term->atom),
                                        value_of(t, term->coefficient));
    return true;
}

/* Most parts are linear in the variables, and isl takes those several times quicker as one matrix. */
static isl_set *translate_conjunction(Translation *t, const Expr *condition)
{
    ExprList others = {0};
    ExprList parts = conjuncts_of(t->cx, condition);
    unsigned columns = 1 + (unsigned)isl_local_space_dim(t->space, isl_dim_set);
    isl_mat *zeros = isl_mat_alloc(t->isl, 0, columns), *signs = isl_mat_alloc(t->isl, 0, columns);
    vec_each (part, parts) {
        bool is_equality = expr_is_op(*part, OP_EQ) && (*part)->args[0]->type == TYPE_INDEX;
        Linear sum;
        if (!linear_of_comparison(t->cx, is_equality ? expr_op(t->cx, OP_GE, (*part)->args) : *part, &sum) ||
            !add_row(t, is_equality ? &zeros : &signs, sum))
            vec_push(t->cx, &others, *part);
    }
    isl_set *set = isl_set_from_basic_set(isl_basic_set_from_constraint_matrices(
        isl_local_space_get_space(t->space), zeros, signs, isl_dim_cst, isl_dim_param, isl_dim_set, isl_dim_div));
    for (int i = 0; i < others.count && isl_set_plain_is_empty(set) == isl_bool_false; i++)
        set = isl_set_intersect(set, translate_condition(t, others.items[i], true));
    return set;
}

/* Negations are pushed down to the comparisons, because the complement of a set is dear. */
static isl_set *translate_condition(Translation *t, const Expr *condition, bool holds)
{
    if (condition->kind == EXPR_CONST)
        return (condition->value.integer != 0) == holds ? universe(t)
                                                        : isl_set_empty(isl_local_space_get_space(t->space));
    if (!is_transparent(condition))
        return isl_aff_eq_set(translate_opaque(t, condition), constant_aff(t, holds));
    if (condition->op == OP_NOT)
        return translate_condition(t, condition->args[0], !holds);
    if (condition->op == OP_SELECT) {
        isl_set *choice = translate_condition(t, condition->args[0], true);
        isl_set *then = isl_set_intersect(translate_condition(t, condition->args[1], holds), isl_set_copy(choice));
        return isl_set_union(then, isl_set_subtract(translate_condition(t, condition->args[2], holds), choice));
    }
    if (condition->op != OP_AND && condition->op != OP_OR)
        return translate_comparison(t, condition, holds);
    if (condition->op == OP_AND && holds)
        return translate_conjunction(t, condition);
    isl_set *a = translate_condition(t, condition->args[0], holds);
    isl_set *b = translate_condition(t, condition->args[1], holds);
    return (condition->op == OP_AND) == holds ? isl_set_intersect(a, b) : isl_set_union(a, b);
}

/* The set has a dimension for each of `vars`, which must include all those of the condition. */
static isl_set *translate(Context *cx, isl_ctx *isl, const Expr *condition, ExprList vars)
{
    if (condition->size > MAX_SOLVER_NODES)
        return NULL;
    int opaque_count = count_opaque(condition);
    if (vars.count + opaque_count > MAX_SOLVER_DIMENSIONS)
        return NULL;
    Translation t = {.cx = cx, .isl = isl};
    t.space = isl_local_space_from_space(isl_space_set_alloc(isl, 0, (unsigned)(vars.count + opaque_count)));
    t.bounds = universe(&t);
    vec_append(cx, &t.dimensions, vars);
    isl_set *set = translate_condition(&t, condition, true);
    set = isl_set_intersect(set, t.bounds);
    isl_local_space_free(t.space);
    return isl_set_project_out(set, isl_dim_set, (unsigned)vars.count, (unsigned)opaque_count);
}

/* Any point will do if there is no least one. */
static isl_point *least_point(isl_ctx *isl, isl_set *set)
{
    renew_budget(isl);
    isl_set *least = isl_set_lexmin(isl_set_copy(set));
    renew_budget(isl);
    isl_point *point = isl_set_sample_point(least ? least : isl_set_copy(set));
    isl_set_free(set);
    return point;
}

static Solution solution_of(Context *cx, isl_ctx *isl, isl_set *set, ExprList vars, bool exact)
{
    isl_bool is_empty = isl_set_is_empty(set);
    if (is_empty != isl_bool_false) {
        isl_set_free(set);
        return (Solution){.verdict = is_empty == isl_bool_true ? VERDICT_NEVER : VERDICT_UNKNOWN};
    }
    Solution solution = {.verdict = exact ? VERDICT_EXAMPLE : VERDICT_PERHAPS};
    isl_point *point = least_point(isl, set);
    for (int i = 0; i < vars.count; i++) {
        isl_val *value = isl_point_get_coordinate_val(point, isl_dim_set, i);
        if (value && isl_val_cmp_si(value, INT64_MAX) < 0 && isl_val_cmp_si(value, -INT64_MAX) > 0)
            substitution_add(cx, &solution.example, vars.items[i], expr_index(cx, isl_val_get_num_si(value)));
        else
            solution.verdict = VERDICT_UNKNOWN;
        isl_val_free(value);
    }
    isl_point_free(point);
    return solution;
}

Solution solve_except(Context *cx, const Expr *condition, ExprList exceptions)
{
    if (expr_is_int(condition, 0))
        return (Solution){.verdict = VERDICT_NEVER};
    isl_ctx *isl = cx_should_stop(cx) || condition->size > MAX_SOLVER_NODES ? NULL : isl_of(cx);
    if (!isl)
        return (Solution){.verdict = VERDICT_UNKNOWN};
    renew_budget(isl);
    const Expr *open = condition; /* a size is the same in the exceptions */
    vec_each (exception, exceptions)
        open = (*exception)->is_open ? expr_and(cx, open, size_facts(cx, *exception)) : open;
    condition = expr_and(cx, open, size_facts(cx, condition));
    ExprList vars = expr_find_all(cx, condition, EXPR_VAR);
    bool exact = count_opaque(condition) == 0;
    isl_set *set = translate(cx, isl, condition, vars);
    vec_each (exception, exceptions) {
        if (isl_set_plain_is_empty(set) != isl_bool_false)
            break;
        if ((*exception)->size > MAX_SOLVER_NODES || count_opaque(*exception) > 0) {
            exact = false;
            continue;
        }
        ExprList all = expr_find_all(cx, condition, EXPR_VAR);
        expr_collect(cx, *exception, EXPR_VAR, &all);
        isl_set *excepted = translate(cx, isl, *exception, all);
        excepted = isl_set_project_out(excepted, isl_dim_set, (unsigned)vars.count, (unsigned)(all.count - vars.count));
        set = isl_set_subtract(set, excepted);
    }
    Solution solution = solution_of(cx, isl, set, vars, exact);
    if (isl_ctx_last_error(isl) == isl_error_alloc)
        cx_fail_for_memory(cx);
    return solution;
}

Solution solve(Context *cx, const Expr *condition)
{
    Map *solutions = &solver_of(cx)->solutions;
    const Solution *known = map_get(solutions, condition);
    if (known)
        return *known;
    Solution solution = solve_except(cx, condition, (ExprList){0});
    const Expr *sharper = solution.verdict == VERDICT_PERHAPS ? with_product_facts(cx, condition) : NULL;
    if (sharper && solve_except(cx, sharper, (ExprList){0}).verdict == VERDICT_NEVER)
        solution = (Solution){.verdict = VERDICT_NEVER};
    if (!cx->failed)
        map_put(cx, solutions, condition, cx_copy(cx, &solution, sizeof solution));
    return solution;
}

Substitution twins_of(Context *cx, ExprList vars)
{
    Substitution twins = {0};
    vec_each (var, vars)
        substitution_add(cx, &twins, *var, var_twin(cx, *var));
    return twins;
}

const Expr *twins_differ(Context *cx, ExprList values, ExprList vars)
{
    Substitution twins = twins_of(cx, vars);
    const Expr *differ = expr_bool(cx, false);
    vec_each (value, values)
        differ = expr_binary(cx, OP_OR, differ, expr_binary(cx, OP_NE, *value, expr_substitute(cx, *value, &twins)));
    return differ;
}
