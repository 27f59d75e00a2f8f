/* Reads an instruction as a layer: its formula for each setting of its flags, its factors, axes and windows. */
#include "schedule/layers/mapping.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "schedule/regions/use.h"

enum { MOST_FLAGS = 5 };

bool load_spans_result(const Formula *formula, const Expr *load)
{
    vec_each (axis, formula->axes)
        if (!axis->reduces && !expr_contains(load, axis->var))
            return false;
    return load->count > 0;
}

/* It is the same for all the terms and pixels of a call. */
static bool is_setting(const Formula *formula, const Expr *expr)
{
    if (expr->kind == EXPR_LOAD)
        return !expr->count || (formula->reduce && expr->count == 1 && !expr_contains(formula->reduce, expr));
    vec_each (loop, formula->loops)
        if (expr == loop->var)
            return false;
    for (int i = 0; i < expr->count; i++)
        if (!is_setting(formula, expr->args[i]))
            return false;
    return true;
}

static const Expr *find_flag(const Formula *formula, const Expr *expr)
{
    if (expr_is_op(expr, OP_SELECT) && is_setting(formula, expr->args[0]) && !is_setting(formula, expr))
        return expr->args[0];
    const Expr *flag = NULL;
    for (int i = 0; i < expr->count && !flag; i++)
        flag = find_flag(formula, expr->args[i]);
    return flag || !expr_is_op(expr, OP_SELECT) || !is_setting(formula, expr->args[0]) ? flag : expr->args[0];
}

static void add_geometry(Context *cx, const Expr *expr, bool is_index, ExprList *geometry)
{
    if (is_index && expr->kind == EXPR_LOAD && !expr->count && exprs_find(*geometry, expr) < 0)
        vec_push(cx, geometry, expr);
    for (int i = 0; i < expr->count; i++)
        add_geometry(cx, expr->args[i], is_index || expr->kind == EXPR_LOAD, geometry);
}

static const Expr *subscript_at(Context *cx, const Pattern *pattern, const Window *window, int position, int tap)
{
    const FormulaAxis *axes = pattern->formula.axes.items;
    const Expr *subscript = pattern->factors[DATA].element->args[window->dimension];
    subscript = expr_replace(cx, subscript, axes[window->position].var, expr_index(cx, position));
    return window->tap < 0 ? subscript : expr_replace(cx, subscript, axes[window->tap].var, expr_index(cx, tap));
}

static bool divides(const Expr *expr, const Expr *var)
{
    bool found = (expr_is_op(expr, OP_DIV) || expr_is_op(expr, OP_MOD)) && expr_contains(expr->args[0], var);
    for (int i = 0; i < expr->count; i++)
        found = found || divides(expr->args[i], var);
    return found;
}

/* Rows of a product's terms that lie end to end are a flat layout, and no window. */
static void add_window(Context *cx, Pattern *pattern, int dimension)
{
    const Expr *subscript = pattern->factors[DATA].element->args[dimension];
    Window window = {dimension, .position = -1, .tap = -1};
    for (int i = 0; i < pattern->formula.axes.count; i++) {
        int *role = pattern->directions[i] == DEPTH ? &window.tap : &window.position;
        if (!expr_contains(subscript, pattern->formula.axes.items[i].var))
            continue;
        if (*role >= 0 || (pattern->directions[i] != DEPTH && pattern->directions[i] != ROWS))
            return;
        *role = i;
    }
    if (window.position < 0 || subscript->kind == EXPR_VAR || pattern->windows.count == MAX_WINDOWS ||
        divides(subscript, pattern->formula.axes.items[window.position].var))
        return;
    const Expr *start = subscript_at(cx, pattern, &window, 0, 0);
    window.offset = simplify_expr(cx, NULL, start);
    window.stride = simplify_expr(cx, NULL, expr_sub(cx, subscript_at(cx, pattern, &window, 1, 0), start));
    window.dilation = simplify_expr(cx, NULL, expr_sub(cx, subscript_at(cx, pattern, &window, 0, 1), start));
    bool is_flat = pattern->factor_count == 2 && window.tap >= 0 &&
                   window.stride == pattern->formula.axes.items[window.tap].extent && !pattern->factors[DATA].padding;
    if (!expr_is_int(window.stride, 0) && !is_flat)
        vec_push(cx, &pattern->windows, window);
}

static Direction direction_of(Context *cx, const Pattern *pattern, const FormulaAxis *axis)
{
    if (axis->reduces || pattern->factor_count == 1)
        return axis->reduces ? DEPTH : ROWS;
    if (pattern->factor_count && expr_contains(pattern->factors[WEIGHTS].element, axis->var))
        return expr_contains(pattern->factors[DATA].element, axis->var) ? BATCH : COLUMNS;
    vec_each (load, expr_find_all(cx, pattern->formula.value, EXPR_LOAD))
        if (!pattern->factor_count && expr_contains(*load, axis->var) && !load_spans_result(&pattern->formula, *load))
            return COLUMNS;
    return ROWS;
}

static Pattern with_axes(Context *cx, Pattern pattern)
{
    for (int i = 0; i < pattern.formula.axes.count; i++)
        pattern.directions[i] = direction_of(cx, &pattern, &pattern.formula.axes.items[i]);
    for (int i = 0; pattern.factor_count && i < pattern.factors[DATA].element->count; i++)
        add_window(cx, &pattern, i);
    return pattern;
}

/* The first `var / size` in a factor's subscripts, unless `var % size` is there too, as in a blocked layout. */
static const Expr *find_grouping(Context *cx, const Expr *element, const Expr *expr, const Expr *var)
{
    if (expr_is_op(expr, OP_DIV) && expr->args[0] == var &&
        !expr_contains(element, expr_binary(cx, OP_MOD, var, expr->args[1])))
        return expr;
    const Expr *found = NULL;
    for (int i = 0; i < expr->count && !found; i++)
        found = find_grouping(cx, element, expr->args[i], var);
    return found;
}

/* Channels that share their data in groups become two axes: the groups, and the channels of one. */
static void split_groups(Context *cx, Pattern *pattern)
{
    Formula formula = pattern->formula;
    vec_each (axis, formula.axes) {
        const Expr *quotient = NULL;
        for (int i = 0; i < pattern->factor_count && !quotient && !axis->reduces && pattern->factor_count == 2; i++)
            quotient = find_grouping(cx, pattern->factors[i].element, pattern->factors[i].element, axis->var);
        if (!quotient)
            continue;
        const Expr *size = quotient->args[1], *group = expr_var(cx, "group"), *member = expr_var(cx, axis->var->name);
        const Expr *count = expr_is_op(size, OP_DIV) && size->args[0] == axis->extent
                                ? size->args[1]
                                : expr_binary(cx, OP_DIV, axis->extent, size);
        Substitution split = {0};
        substitution_add(cx, &split, quotient, group);
        substitution_add(cx, &split, axis->var, expr_add(cx, expr_mul(cx, group, size), member));
        formula.loops.capacity = formula.loops.count;
        pattern->conditions.capacity = pattern->conditions.count;
        vec_push(cx, &formula.loops, (FormulaAxis){group, count, false});
        vec_push(cx, &formula.loops, (FormulaAxis){member, size, false});
        vec_push(cx, &pattern->conditions, expr_binary(cx, OP_EQ, axis->extent, expr_mul(cx, count, size)));
        formula.target = expr_substitute(cx, formula.target, &split);
        pattern->formula = formula_with_value(cx, formula, expr_substitute(cx, formula.value, &split));
        pattern->factor_count = formula_factors(cx, &pattern->formula, pattern->factors);
        return;
    }
}

/* Either factor may be the data, unless only one slides or is padded. */
static const char *add_pattern(Context *cx, Pattern pattern, PatternList *patterns)
{
    const Formula *formula = &pattern.formula;
    if (formula_has_other_reductions(cx, formula))
        return "it has more than one reduction";
    if (formula->reduce && !(pattern.factor_count = formula_factors(cx, formula, pattern.factors)))
        return "its terms are neither elements nor products of two";
    split_groups(cx, &pattern);
    if (formula->axes.count > MAX_LAYER_AXES)
        return cx_format(cx, "it has more than %d loops", MAX_LAYER_AXES);
    vec_append(cx, &pattern.geometry, pattern.instr->meaning->sizes);
    add_geometry(cx, formula->value, false, &pattern.geometry);
    add_geometry(cx, formula->target, false, &pattern.geometry);
    vec_each (axis, formula->axes)
        add_geometry(cx, axis->extent, true, &pattern.geometry);
    for (int i = 0; i < pattern.factor_count; i++)
        add_geometry(cx, pattern.factors[i].inside, true, &pattern.geometry);
    Pattern orders[2] = {with_axes(cx, pattern)};
    if (pattern.factor_count == 2) {
        orders[1] = pattern;
        orders[1].factors[DATA] = pattern.factors[WEIGHTS];
        orders[1].factors[WEIGHTS] = pattern.factors[DATA];
        orders[1] = with_axes(cx, orders[1]);
    }
    int before = patterns->count;
    for (int i = 0; i < (pattern.factor_count == 2 ? 2 : 1); i++)
        if (!orders[i].factors[WEIGHTS].padding && orders[i].windows.count >= orders[!i].windows.count)
            vec_push(cx, patterns, orders[i]);
    return patterns->count > before ? NULL : "both of its factors are padded";
}

static const char *add_settings(Context *cx, Pattern pattern, int flags, PatternList *patterns)
{
    const Expr *flag = flags < MOST_FLAGS && !cx->failed ? find_flag(&pattern.formula, pattern.formula.value) : NULL;
    if (!flag)
        return add_pattern(cx, pattern, patterns);
    const char *why_not = NULL;
    for (int is_set = 0; is_set < 2; is_set++) {
        Pattern one = pattern;
        one.conditions.capacity = one.conditions.count;
        expr_conjuncts(cx, is_set ? flag : expr_unary(cx, OP_NOT, flag), &one.conditions);
        one.formula =
            formula_with_value(cx, one.formula, expr_replace(cx, one.formula.value, flag, expr_bool(cx, is_set)));
        why_not = add_settings(cx, one, flags + 1, patterns);
    }
    return patterns->count ? NULL : why_not;
}

const Buffer *instr_result(Context *cx, const Instr *instr)
{
    BufferList written = {0};
    vec_each (operand, instr->meaning->params)
        if (stmt_writes(instr->meaning->body, *operand))
            vec_push(cx, &written, *operand);
    return written.count == 1 ? written.items[0] : NULL;
}

const char *patterns_read(Context *cx, const Instr *instr, const Chain *chain, PatternList *patterns)
{
    if (instr->is_opaque || !instr_result(cx, instr))
        return instr->is_opaque ? "it is opaque" : "it does not write exactly one operand";
    Pattern pattern = {instr_unfolded(cx, chain ? chain->both : instr), instr, .chain = chain};
    const Proc *meaning = pattern.instr->meaning;
    pattern.name = meaning->name;
    expr_conjuncts(cx, pattern.instr->precondition, &pattern.conditions);
    const char *why_not = formula_read(cx, instr_scope(cx, pattern.instr), meaning->body,
                                       instr_result(cx, pattern.instr), &pattern.formula);
    return why_not ? why_not : add_settings(cx, pattern, 0, patterns);
}

const char *instr_why_no_formula(Context *cx, const Instr *instr)
{
    return patterns_read(cx, instr, NULL, &(PatternList){0});
}

bool instr_is_layer(Context *cx, const Instr *instr, bool may_be_elementwise)
{
    PatternList patterns = {0};
    if (instr->is_hint || instr->is_control || instr->micro_op || patterns_read(cx, instr, NULL, &patterns))
        return false;
    vec_each (pattern, patterns) {
        const Expr *value = pattern->formula.value, *target = pattern->formula.target;
        while (value->kind == EXPR_CAST || (expr_is_op(value, OP_SELECT) && value->args[2]->kind != EXPR_OP))
            value = value->args[value->kind == EXPR_CAST ? 0 : 1];
        bool is_block = value->kind == EXPR_REDUCE && buffer_is_on_device(instr->device, target->buffer);
        if (!pattern->factor_count && !may_be_elementwise)
            continue;
        if (pattern->windows.count || ((value->kind != EXPR_LOAD || load_looks_up(value)) && expr_reads_tensor(value) &&
                                       !expr_reads(value, target->buffer) && !is_block))
            return true;
    }
    return false;
}

static bool rescales(const Expr *expr)
{
    return expr_is_op(expr, OP_RESCALE) || expr_is_op(expr, OP_RESCALE_UP) || expr_is_op(expr, OP_QMUL);
}

static bool adds_rescaled(const Expr *expr)
{
    return expr_is_op(expr, OP_ADD) && expr_any(expr->args[0], rescales) && expr_any(expr->args[1], rescales);
}

bool instr_adds_rescaled(Context *cx, const Instr *instr)
{
    PatternList patterns = {0};
    bool found = false;
    if (instr_is_layer(cx, instr, true))
        patterns_read(cx, instr, NULL, &patterns);
    vec_each (pattern, patterns)
        found |= expr_any(pattern->formula.value, adds_rescaled);
    return found;
}
