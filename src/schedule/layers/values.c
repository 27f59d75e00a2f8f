/* Finds operands with which the instruction's arithmetic is the layer's, or a part of it, and proves that.
 *
 * The instruction's data may differ from the layer's by a constant: it may be unsigned, or padded with zeros after its
 * zero point is taken off. The sum then differs by that constant times the sum of the weights, which joins the bias. */
#include "schedule/layers/mapping.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "syntax/print.h"

enum { MOST_PARTS = 24 };

static const Expr *loose(Context *cx, const Expr *expr)
{
    return arithmetic_form(cx, expr, (ExprList){0}, true);
}

static const Expr *plus(Context *cx, Type type, const Expr *value, int64_t offset)
{
    if (!offset)
        return expr_cast(cx, type, value);
    return expr_cast(cx, type, expr_with(cx, OP_ADD, expr_cast(cx, TYPE_I32, value), offset));
}

const Expr *match_element(Context *cx, const Match *match, Role role, const Expr *element)
{
    return plus(cx, match->pattern->factors[role].element->type, element, match->offsets[role]);
}

/* What moves all values of `value` into the type. */
static bool find_offset(Context *cx, const Expr *value, Type type, int64_t *offset)
{
    *offset = 0;
    if (value->type == type || !type_is_integer(type) || !type_is_integer(value->type))
        return value->type == type;
    Range range = range_of(cx, NULL, value);
    if (range_fits(range, type))
        return true;
    *offset = type_min(type) - type_min(value->type);
    return type_bytes(type) == type_bytes(value->type) && type_bytes(type) < 4;
}

/* A factor less its element. */
static const Expr *offset_of(Context *cx, const Factor *factor)
{
    return loose(cx, expr_replace(cx, factor->value, factor->element, expr_int(cx, factor->element->type, 0)));
}

static const Expr *factor_at(Context *cx, const Match *match, Role role, const Expr *element)
{
    const Factor *factor = &match->pattern->factors[role];
    return expr_substitute(cx, expr_replace(cx, factor->value, factor->element, element), &match->values);
}

/* The element with which the instruction's factor is `wanted + difference`, or NULL. */
static const Expr *element_for(Context *cx, const Match *match, Role role, const Expr *wanted, int64_t difference)
{
    Type type = match->pattern->factors[role].element->type;
    const Expr *offset = loose(cx, factor_at(cx, match, role, expr_int(cx, type, 0)));
    const Expr *element = expr_with(cx, OP_ADD, expr_sub(cx, loose(cx, wanted), offset), difference);
    element = type_is_float(type) ? wanted : simplify_expr(cx, NULL, expr_cast(cx, type, element));
    return element->type == type && arithmetic_equal(cx, factor_at(cx, match, role, element), wanted, difference)
               ? element
               : NULL;
}

static bool bind_factors(Mapper *mapper, Match *match)
{
    Context *cx = mapper->cx;
    const Pattern *pattern = match->pattern;
    const Factor *own = pattern->factors, *given = mapper->subject->factors;
    Equations equations = {cx, pattern, .bound = &match->values};
    for (Role role = DATA; (int)role < pattern->factor_count; role++) {
        int64_t moved = (role == DATA ? match->difference : 0) - match->offsets[role];
        equations_pair(&equations, offset_of(cx, &own[role]), expr_with(cx, OP_ADD, offset_of(cx, &given[role]), moved),
                       (ExprList){0});
    }
    if (own[DATA].padding && given[DATA].padding)
        equations_pair(&equations, loose(cx, own[DATA].padding),
                       expr_with(cx, OP_ADD, loose(cx, given[DATA].padding), match->difference), (ExprList){0});
    equations_solve(&equations);
    for (Role role = DATA; (int)role < pattern->factor_count; role++)
        if (!arithmetic_equal(cx, factor_at(cx, match, role, match_element(cx, match, role, given[role].element)),
                              given[role].value, role == DATA ? match->difference : 0))
            return REJECT(mapper, NEAR_IN_TYPES, "a factor differs: the layer has %s, where %s has %s",
                          print_expr(cx, given[role].value), pattern->name, print_expr(cx, own[role].value));
    const Expr *padding = given[DATA].padding;
    match->padding = padding ? element_for(cx, match, DATA, padding, match->difference) : NULL;
    if (padding && (!match->padding ||
                    (match->pads && !arithmetic_equal(cx, expr_substitute(cx, own[DATA].padding, &match->values),
                                                      padding, match->difference))))
        return REJECT(mapper, NEAR_IN_TYPES, "the layer pads with %s, which %s cannot", print_expr(cx, padding),
                      pattern->name);
    if (pattern->factor_count == 2)
        match->zero_weight = element_for(cx, match, WEIGHTS, expr_int(cx, given[WEIGHTS].value->type, 0), 0);
    if (match->zero_weight && expr_find(match->zero_weight, EXPR_VAR)) /* a copy is filled with one value */
        match->zero_weight = NULL;
    return !cx->failed;
}

/* The data's difference is 0, or what makes the zero points agree, or the paddings. */
static bool match_factors(Mapper *mapper, Match *match)
{
    Context *cx = mapper->cx;
    const Pattern *pattern = match->pattern;
    const Factor *own = pattern->factors, *given = mapper->subject->factors;
    for (Role role = DATA; (int)role < pattern->factor_count; role++)
        if (!find_offset(cx, given[role].element, own[role].element->type, &match->offsets[role]) ||
            type_is_float(own[role].value->type) != type_is_float(given[role].value->type))
            return REJECT(mapper, NEAR_IN_KIND, "the type differs: %s is %s, but %s of %s is %s",
                          given[role].element->buffer->name, type_name(given[role].element->type),
                          own[role].element->buffer->name, pattern->name, type_name(own[role].element->type));
    const Expr *differences[] = {
        expr_index(cx, 0),
        expr_with(cx, OP_ADD, expr_sub(cx, offset_of(cx, own), offset_of(cx, given)), match->offsets[DATA]),
        match->pads ? expr_sub(cx, loose(cx, own->padding), loose(cx, given->padding)) : expr_index(cx, 0)};
    Mapper trial = *mapper;
    for (int i = 0; i < COUNT_OF(differences); i++) {
        match->values = (Substitution){0};
        if (expr_get_int(simplify_expr(cx, NULL, differences[i]), &match->difference) && bind_factors(&trial, match))
            return true;
    }
    return trial.difference && mapper_note(mapper, trial.nearness, trial.difference);
}

/* Gives the match its `total`, and the subject's value in terms of that. */
static bool name_total(Mapper *mapper, Match *match)
{
    Context *cx = mapper->cx;
    const Subject *subject = mapper->subject;
    const Expr *reduce = subject->formula.reduce, *own = match->pattern->formula.reduce;
    const Factor *factors = subject->factors;
    int64_t terms = 1;
    ExprList columns = {0}, extents = {0};
    vec_each (axis, subject->formula.axes) {
        terms *= axis->reduces ? axis->extent->value.integer : 1;
        if (!axis->reduces && subject->factor_count == 2 && expr_contains(factors[WEIGHTS].value, axis->var)) {
            vec_push(cx, &columns, axis->var);
            vec_push(cx, &extents, axis->extent);
        }
    }
    int64_t times = reduce->op == OP_ADD ? terms : 1;
    Buffer *total = buffer_new(cx, "sum", reduce->type, 0, NULL);
    if (type_is_integer(reduce->type)) {
        const Expr *term =
            factors->padding ? expr_select(cx, factors->inside, factors->value, factors->padding) : factors->value;
        term = expr_with(cx, OP_ADD, expr_cast(cx, TYPE_INDEX, term), match->difference);
        if (subject->factor_count == 2)
            term = expr_mul(cx, term, expr_cast(cx, TYPE_INDEX, factors[WEIGHTS].value));
        Range range = range_of(cx, NULL, expr_with(cx, OP_MUL, term, times));
        total->values = range_fits(range, own->type) ? cx_copy(cx, &range, sizeof range) : NULL;
        total->type = total->values && !range_fits(range, reduce->type) ? own->type : reduce->type;
    }
    if (own->type != reduce->type && !total->values)
        return REJECT(mapper, NEAR_IN_TERMS, "the type differs: the layer's %s is in %s, and that of %s in %s",
                      op_reduction_name(reduce->op), type_name(reduce->type), match->pattern->name,
                      type_name(own->type));
    if (columns.count > MAX_RANK || (match->difference && reduce->op != OP_ADD && !total->values))
        return false;
    match->total = expr_load(cx, total, NULL);
    const Expr *given = plus(cx, reduce->type, match->total, 0);
    if (match->difference && subject->factor_count == 2) {
        match->correction =
            expr_load(cx, buffer_new(cx, "correction", reduce->type, columns.count, extents.items), columns.items);
        given = expr_add(cx, given, match->correction);
    } else if (match->difference) {
        given = expr_cast(cx, reduce->type,
                          expr_with(cx, OP_SUB, expr_cast(cx, TYPE_I64, match->total), match->difference * times));
    }
    match->epilogue = expr_replace(cx, subject->formula.value, reduce, given);
    return !cx->failed;
}

static const Expr *own_epilogue(Context *cx, const Match *match)
{
    const Formula *formula = &match->pattern->formula;
    const Expr *value = formula->value;
    if (formula->reduce)
        value = expr_replace(cx, value, formula->reduce, expr_cast(cx, formula->reduce->type, match->total));
    return expr_substitute(cx, value, &match->values);
}

static ExprList spanning_loads(Context *cx, const Formula *formula, const Expr *value)
{
    ExprList spanning = {0};
    vec_each (load, expr_find_all(cx, value, EXPR_LOAD))
        if (load_spans_result(formula, *load) && !load_looks_up(*load))
            vec_push(cx, &spanning, *load);
    return spanning;
}

/* Pairs the first `count` of the part's whole tensors with operands that can hold them. */
static bool bind_data(Mapper *mapper, Match *match, int count)
{
    Context *cx = mapper->cx;
    ExprList given = spanning_loads(cx, &mapper->subject->formula, match->part);
    ExprList own = spanning_loads(cx, &match->pattern->formula, own_epilogue(cx, match));
    if (match->total)
        vec_push(cx, &match->data, match->total);
    for (int i = 0; i < count; i++) {
        int at = 0;
        int64_t offset = 0;
        while (at < own.count && (exprs_find(match->values.from, own.items[at]) >= 0 ||
                                  type_bytes(own.items[at]->type) != type_bytes(given.items[i]->type) ||
                                  !find_offset(cx, given.items[i], own.items[at]->type, &offset)))
            at++;
        if (at == own.count)
            return REJECT(mapper, NEAR_IN_KIND, "%s has no operand for %s, a tensor of %s", match->pattern->name,
                          given.items[i]->buffer->name, type_name(given.items[i]->type));
        substitution_add(cx, &match->values, own.items[at], plus(cx, own.items[at]->type, given.items[i], offset));
        vec_push(cx, &match->data, given.items[i]);
    }
    return match->data.count > 0;
}

/* The table can hold any function of the byte if each has an entry of its own. */
static bool has_entry_for_each(Context *cx, const Match *match, const Numbers *sizes)
{
    const Expr *position = expr_flat_position(cx, own_epilogue(cx, match)), *byte = match->data.items[0];
    Numbers at = *sizes;
    int64_t entries[UINT8_MAX + 1];
    for (int i = 0; i <= UINT8_MAX; i++) {
        numbers_set(&at, byte, type_min(byte->type) + i);
        bool is_new = numbers_evaluate(&at, position, &entries[i]);
        for (int j = 0; j < i; j++)
            is_new &= entries[j] != entries[i];
        if (!is_new)
            return false;
    }
    return true;
}

bool match_prove_epilogue(Mapper *mapper, const Match *match, const Numbers *sizes)
{
    Context *cx = mapper->cx;
    if (match->is_table)
        return has_entry_for_each(cx, match, sizes) ||
               REJECT(mapper, NEAR_IN_TERMS, "the table of %s lacks an entry for each byte", match->pattern->name);
    const Expr *own = numbers_substitute(cx, sizes, own_epilogue(cx, match));
    return arithmetic_equal_over(cx, own, match->part, match->result_offset, match->data) ||
           REJECT(mapper, NEAR_IN_TERMS, "the arithmetic differs: the layer has %s, where %s has %s",
                  print_expr(cx, match->part), match->pattern->name, print_expr(cx, own));
}

/* An operand that no equation decides is 0, but for a pool's, which may well be its count. */
static void bind_the_rest(Mapper *mapper, Match *match)
{
    Context *cx = mapper->cx;
    int64_t count = match->pattern->factor_count == 1;
    vec_each (axis, mapper->subject->formula.axes)
        count *= axis->reduces ? axis->extent->value.integer : 1;
    vec_each (load, expr_find_all(cx, own_epilogue(cx, match), EXPR_LOAD))
        if (buffers_find(match->pattern->instr->meaning->params, (*load)->buffer) >= 0 &&
            exprs_find(match->pattern->geometry, *load) < 0)
            substitution_add(cx, &match->values, *load, expr_int(cx, (*load)->type, count));
}

static bool match_part(Mapper *mapper, Match *match, int data_count)
{
    Context *cx = mapper->cx;
    const Pattern *pattern = match->pattern;
    match->values.from.capacity = match->values.to.capacity = match->values.from.count;
    if (!find_offset(cx, match->part, pattern->formula.target->type, &match->result_offset) ||
        !bind_data(mapper, match, data_count))
        return false;
    if (pattern->formula.value->kind == EXPR_LOAD && load_looks_up(pattern->formula.value)) {
        const Expr *byte = match->data.items[0];
        match->is_table = true;
        return (type_bytes(byte->type) == 1 &&
                !expr_find(expr_replace(cx, match->part, byte, expr_int(cx, byte->type, 1)), EXPR_VAR)) ||
               REJECT(mapper, NEAR_IN_KIND, "the layer is no function of one byte, which the table of %s could hold",
                      pattern->name);
    }
    Equations equations = {cx, pattern, .bound = &match->values};
    const Expr *wanted =
        plus(cx, match->result_offset ? TYPE_I32 : match->part->type, match->part, match->result_offset);
    const char *difference = equations_pair(&equations, arithmetic_form(cx, own_epilogue(cx, match), match->data, true),
                                            arithmetic_form(cx, wanted, match->data, true), match->data);
    equations_solve(&equations);
    bind_the_rest(mapper, match);
    if (cx->failed)
        return !cx_take_refusal(cx) && !cx->failed;
    if (expr_contains_any(own_epilogue(cx, match), pattern->geometry))
        return true; /* it is proved once the sizes are known */
    Mapper trial = *mapper;
    if (match_prove_epilogue(difference ? &trial : mapper, match, &(Numbers){0}))
        return true;
    return difference && REJECT(mapper, NEAR_IN_TERMS, "the arithmetic differs: %s", difference);
}

static void add_parts(Mapper *mapper, const Match *whole, const Expr *part, int *tries, MatchList *matches)
{
    Context *cx = mapper->cx;
    int spanning = spanning_loads(cx, &mapper->subject->formula, part).count;
    bool is_useful =
        whole->total ? expr_contains(part, whole->total) : spanning && (part->kind != EXPR_LOAD || load_looks_up(part));
    if (!is_useful)
        return;
    const Expr *rest = expr_replace(cx, whole->epilogue, part, expr_int(cx, part->type, 1));
    bool holds_total = !whole->total || !expr_contains(rest, whole->total), is_found = false;
    for (int count = spanning; holds_total && count >= 0 && !is_found && ++*tries <= MOST_PARTS; count--) {
        Match match = *whole;
        match.part = part;
        is_found = match_part(mapper, &match, count);
        if (is_found)
            vec_push(cx, matches, match);
    }
    for (int i = 0; i < part->count && part->kind != EXPR_LOAD && !cx->failed; i++)
        if (!i || part->args[i] != part->args[0])
            add_parts(mapper, whole, part->args[i], tries, matches);
}

/* `i8(min(max(v, 0), 6))` as the same clamp of `i8(min(max(v, -128), 127))`, for an instruction that only saturates. */
static const Expr *saturate_first(Context *cx, const Expr *expr, void *state)
{
    const Match *match = state;
    Type type = expr->type;
    if (expr->kind != EXPR_CAST || !type_is_integer(type) || type_bytes(type) > 2 || expr->args[0]->type != TYPE_I32 ||
        !expr_contains(expr, match->total))
        return expr;
    const Expr *value = expr->args[0], *clamped = value, *open = NULL;
    if ((expr_is_op(value, OP_ADD) || expr_is_op(value, OP_SUB)) && value->args[1]->kind == EXPR_CONST)
        clamped = value->args[0];
    for (open = clamped; (expr_is_op(open, OP_MIN) || expr_is_op(open, OP_MAX)) && open->args[1]->kind == EXPR_CONST;)
        open = open->args[0];
    Range range = range_of(cx, NULL, value);
    if (!range_fits(range, type) || (range.min == type_min(type) && range.max == type_max(type)))
        return expr;
    open = expr_replace(cx, value, clamped, open);
    const Expr *saturated = clamp_between(cx, open, type_min(type), type_max(type));
    const Expr *other = clamp_between(cx, expr_cast(cx, type, saturated), range.min, range.max);
    return arithmetic_equal_over(cx, other, expr, 0, (ExprList){(const Expr *[]){match->total}, 1, 0}) ? other : expr;
}

MatchList matches_find(Mapper *mapper, const Pattern *pattern, bool pads)
{
    MatchList matches = {0};
    Match whole = {pattern, pads, .epilogue = mapper->subject->formula.value};
    int tries = 0;
    if (!pattern->factor_count || (match_factors(mapper, &whole) && name_total(mapper, &whole)))
        add_parts(mapper, &whole, whole.epilogue, &tries, &matches);
    const Expr *in_steps = whole.total && whole.epilogue && !matches.count
                               ? expr_rewrite(mapper->cx, whole.epilogue, saturate_first, &whole)
                               : NULL;
    if (in_steps && in_steps != whole.epilogue) {
        tries = 0;
        whole.epilogue = in_steps;
        add_parts(mapper, &whole, in_steps, &tries, &matches);
    }
    if (!matches.count)
        (void)REJECT(mapper, whole.total ? NEAR_IN_TYPES : NEAR_IN_KIND,
                     "the layer has no value that fits %s, the type of the results of %s",
                     type_name(pattern->formula.target->type), pattern->name);
    return matches;
}
