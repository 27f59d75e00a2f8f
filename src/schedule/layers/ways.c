/* The ways to pair the instruction's axes with the layer's. Axes pair within their direction: rows, columns, depth or
 * batch. Where the instruction has fewer, the layer's run as one, so a convolution is a product of matrices; where it
 * has more, they are digits or run once, so a dense layer is a convolution. */
#include "schedule/layers/mapping.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "schedule/matching/operand.h"

/* The subject over other axes. */
typedef struct View {
    SubjectAxes axes;
    Substitution renaming;
    const Expr *element;
    const Expr *weights; /* as the operand has them */
} View;

typedef enum Sliding { SLIDES_FIRST, SLIDES_LAST, SLIDES_NOT, SLIDES_OVER_DEPTH, SLIDING_COUNT } Sliding;

static const Scope *scope_of_view(Context *cx, const View *view)
{
    const Scope *scope = NULL;
    vec_each (axis, view->axes)
        scope = scope_bound(cx, scope, axis->var, (Range){0, axis->extent - 1});
    return scope;
}

static const Expr *in_view(Context *cx, const View *view, const Expr *expr)
{
    for (int i = 0; i < view->renaming.from.count; i++)
        expr = expr_replace(cx, expr, view->renaming.from.items[i], view->renaming.to.items[i]);
    return expr;
}

static const Expr *new_axis(Context *cx, SubjectAxes *axes, const char *name, int64_t extent, Direction direction)
{
    if (extent > 1)
        vec_push(cx, axes, (SubjectAxis){expr_var(cx, name), extent, direction});
    return extent > 1 ? vec_last(*axes).var : expr_index(cx, 0);
}

/* Splits a batch axis into a batch of groups, and columns. If `sums_group`, each column sums over its group's data, and
 * the weights are 0 off the diagonal. */
static View split_batch(Context *cx, View view, const Match *match, int at, int64_t size, bool sums_group)
{
    SubjectAxis whole = view.axes.items[at];
    SubjectAxes given = view.axes;
    const Expr *start = NULL, *column = NULL;
    view.axes = (SubjectAxes){0};
    for (int i = 0; i < given.count; i++) {
        if (i != at) {
            vec_push(cx, &view.axes, given.items[i]);
            continue;
        }
        start = expr_with(cx, OP_MUL, new_axis(cx, &view.axes, "group", whole.extent / size, BATCH), size);
        column = new_axis(cx, &view.axes, whole.var->name, size, COLUMNS);
    }
    const Expr *term = sums_group ? new_axis(cx, &view.axes, "member", size, DEPTH) : column;
    view.renaming.from.capacity = view.renaming.to.capacity = view.renaming.from.count;
    substitution_add(cx, &view.renaming, whole.var, expr_add(cx, start, column));
    const Scope *scope = scope_of_view(cx, &view);
    view.element = simplify_expr(cx, scope, expr_replace(cx, view.element, whole.var, expr_add(cx, start, term)));
    view.weights = simplify_expr(cx, scope, expr_replace(cx, view.weights, whole.var, expr_add(cx, start, column)));
    if (sums_group)
        view.weights = expr_select(cx, expr_binary(cx, OP_EQ, term, column), view.weights, match->zero_weight);
    return view;
}

static bool has_direction(const Pattern *pattern, Direction direction)
{
    for (int i = 0; i < pattern->formula.axes.count; i++) {
        bool is_tap = false;
        vec_each (window, pattern->windows)
            is_tap |= window->tap == i;
        if (pattern->directions[i] == direction && !is_tap)
            return true;
    }
    return false;
}

static Direction direction_of(const Subject *subject, const Match *match, const FormulaAxis *axis)
{
    if (axis->reduces)
        return DEPTH;
    if (subject->factor_count == 2 && expr_contains(subject->factors[WEIGHTS].value, axis->var))
        return expr_contains(subject->factors[DATA].element, axis->var) ? BATCH : COLUMNS;
    vec_each (value, match->values.to)
        if (!subject->factor_count && expr_contains(*value, axis->var) && !expr_contains_any(*value, match->data))
            return COLUMNS;
    return ROWS;
}

static View plain_view(Mapper *mapper, const Match *match)
{
    Context *cx = mapper->cx;
    const Subject *subject = mapper->subject;
    View view = {.element = subject->factor_count ? subject->factors[DATA].element : NULL};
    /* Depth goes in the order of the data, so that what is contiguous there stays so. */
    ExprList order = view.element ? expr_find_all(cx, view.element, EXPR_VAR) : (ExprList){0};
    vec_each (axis, subject->formula.axes)
        if (!axis->reduces || exprs_find(order, axis->var) < 0)
            vec_push(cx, &view.axes,
                     (SubjectAxis){axis->var, axis->extent->value.integer, direction_of(subject, match, axis)});
    vec_each (var, order)
        vec_each (axis, subject->formula.axes)
            if (axis->reduces && axis->var == *var)
                vec_push(cx, &view.axes, (SubjectAxis){axis->var, axis->extent->value.integer, DEPTH});
    if (subject->factor_count < 2)
        return view;
    view.weights = match_element(cx, match, WEIGHTS, subject->factors[WEIGHTS].element);
    for (int i = view.axes.count - 1; i >= 0; i--) {
        const SubjectAxis *axis = &view.axes.items[i];
        int64_t size = axis->direction == BATCH ? expr_divisor_of(view.element, axis->var) : 0;
        if (size > 1 && axis->extent % size == 0 && exprs_find(subject->kept, axis->var) < 0 &&
            has_direction(match->pattern, COLUMNS))
            view = split_batch(cx, view, match, i, size, false);
    }
    return view;
}

/* Slides */

typedef struct SlideChoice {
    Slide slide;
    const SubjectAxis *position, *tap;
    int merit;
} SlideChoice;

static SlideChoice read_slide(Mapper *mapper, const Match *match, const View *view, int dimension)
{
    Context *cx = mapper->cx;
    const Expr *subscript = view->element->args[dimension];
    Linear sum = linear_of(cx, subscript);
    SlideChoice choice = {.slide = {dimension, .stride = 1, .dilation = 1, .begin = sum.constant,
                                    .extent = view->element->buffer->shape[dimension]->value.integer}};
    vec_each (axis, view->axes) {
        int64_t stride = 0;
        bool is_own = linear_stride(cx, subscript, axis->var, &stride) && stride > 0 &&
                      exprs_find(mapper->subject->kept, axis->var) < 0;
        for (int i = 0; i < view->element->count; i++)
            is_own &= i == dimension || !expr_contains(view->element->args[i], axis->var);
        if (is_own && (axis->direction == ROWS || axis->direction == DEPTH)) {
            *(axis->direction == ROWS ? &choice.position : &choice.tap) = axis;
            *(axis->direction == ROWS ? &choice.slide.stride : &choice.slide.dilation) = stride;
        }
    }
    Range range = range_of(cx, scope_of_view(cx, view), subscript);
    bool overhangs = range.min < 0 || range.max >= choice.slide.extent;
    choice.slide.is_plain = sum.terms.count == (choice.position != NULL) + (choice.tap != NULL);
    choice.slide.is_padded = match->pads && overhangs && choice.slide.is_plain;
    if (choice.tap && (choice.position || overhangs || !has_direction(match->pattern, DEPTH)))
        choice.merit = 4;
    else if (choice.position)
        choice.merit = choice.slide.stride > 1 ? 3 : dimension + 1 < view->element->count ? 2 : 1;
    return choice;
}

/* The subject's dimensions that have most use for the pattern's windows, in order. */
static int choose_slides(Mapper *mapper, const Match *match, const View *view, SlideChoice chosen[MAX_RANK])
{
    int count = 0;
    for (int i = 0; view->element && i < view->element->count; i++) {
        chosen[count] = read_slide(mapper, match, view, i);
        count += chosen[count].merit > 0;
    }
    for (; count > match->pattern->windows.count; count--) {
        int worst = 0;
        for (int i = 1; i < count; i++)
            worst = chosen[i].merit < chosen[worst].merit ? i : worst;
        for (int i = worst; i + 1 < count; i++)
            chosen[i] = chosen[i + 1];
    }
    return count;
}

/* Groups */

typedef struct Pairing {
    Mapper *mapper;
    const View *view;
    Way way;
    ExprList taken; /* the axes of both sides that have a group */
} Pairing;

static int add_group(Pairing *pairing, bool reduces, int slide)
{
    const Match *match = pairing->way.match;
    bool is_integer = match->total && type_is_integer(match->total->type);
    vec_push(pairing->mapper->cx, &pairing->way.groups,
             (Group){.total = 1,
                     .main_digit = -1,
                     .reduces = reduces,
                     .slide = slide,
                     .may_cut = !reduces || (slide < 0 && match->part == match->total),
                     .may_pad = !reduces || (match->zero_weight && (is_integer || slide < 0))});
    return pairing->way.groups.count - 1;
}

static void add_axis(Pairing *pairing, const SubjectAxis *axis)
{
    if (!axis || exprs_find(pairing->taken, axis->var) >= 0)
        return;
    vec_push(pairing->mapper->cx, &pairing->taken, axis->var);
    vec_push(pairing->mapper->cx, &vec_last(pairing->way.groups).axes, *axis);
    vec_last(pairing->way.groups).total *= axis->extent;
}

/* The main digit is the innermost whose length is free, and no tap if there is another. */
static void add_digit(Pairing *pairing, int digit)
{
    const Pattern *pattern = pairing->way.match->pattern;
    const FormulaAxis *axes = pattern->formula.axes.items;
    Group *group = &vec_last(pairing->way.groups);
    if (digit < 0 || exprs_find(pairing->taken, axes[digit].var) >= 0)
        return;
    vec_push(pairing->mapper->cx, &pairing->taken, axes[digit].var);
    vec_push(pairing->mapper->cx, &group->digits, digit);
    int merits[2] = {0};
    for (int i = 0; i < 2 && group->main_digit >= 0; i++) {
        int axis = i ? digit : group->main_digit;
        merits[i] = 2 * (axes[axis].extent->kind != EXPR_CONST) + 1;
        vec_each (window, pattern->windows)
            merits[i] -= window->tap == axis;
    }
    group->main_digit = merits[1] >= merits[0] ? digit : group->main_digit;
}

/* Without digits, each axis is a loop around the calls. */
static void add_direction(Pairing *pairing, Direction direction)
{
    Context *cx = pairing->mapper->cx;
    const Pattern *pattern = pairing->way.match->pattern;
    ExprList order = expr_find_all(
        cx, direction == DEPTH && pattern->factor_count ? pattern->factors[DATA].element : pattern->formula.target,
        EXPR_VAR);
    vec_each (axis, pattern->formula.axes)
        vec_push(cx, &order, axis->var);
    add_group(pairing, direction == DEPTH, -1);
    Group *first = &vec_last(pairing->way.groups);
    first->accumulates = direction == DEPTH && pattern->chain && pattern->chain->only_adds && !first->may_cut;
    first->may_cut |= first->accumulates;
    vec_each (var, order)
        for (int i = 0; i < pattern->formula.axes.count; i++)
            if (pattern->formula.axes.items[i].var == *var && pattern->directions[i] == direction)
                add_digit(pairing, i);
    vec_each (axis, pairing->view->axes) {
        if (axis->direction != direction)
            continue;
        if (!vec_last(pairing->way.groups).digits.count && vec_last(pairing->way.groups).axes.count)
            add_group(pairing, direction == DEPTH, -1);
        add_axis(pairing, axis);
    }
    const Group *last = &vec_last(pairing->way.groups);
    pairing->way.groups.count -= !last->digits.count && !last->axes.count;
}

static void add_slide(Pairing *pairing, int index, const SlideChoice *choice, Sliding sliding)
{
    const Window *window = &pairing->way.match->pattern->windows.items[index];
    Slide *slide = &pairing->way.slides[index];
    *slide = choice ? choice->slide : (Slide){-1, .stride = 1, .dilation = 1};
    slide->positions = slide->taps = -1;
    if (choice) {
        slide->positions = add_group(pairing, false, index);
        add_axis(pairing, choice->position);
        add_digit(pairing, window->position);
    }
    if (choice || sliding != SLIDES_OVER_DEPTH) {
        slide->taps = add_group(pairing, true, index);
        add_axis(pairing, choice ? choice->tap : NULL);
        add_digit(pairing, window->tap);
    }
}

/* Operands */

static void add_use(Pairing *pairing, Role role, const Expr *access, const Expr *value, bool is_source)
{
    Context *cx = pairing->mapper->cx;
    const Subject *subject = pairing->mapper->subject;
    Way *way = &pairing->way;
    const FormulaAxis *axes = way->match->pattern->formula.axes.items;
    const Expr *correction = way->match->correction;
    const Expr *read = correction ? expr_replace(cx, value, correction,
                                                 expr_cast(cx, correction->type, subject->factors[WEIGHTS].value))
                                  : value;
    OperandUse use = {access, value, .position = expr_flat_position(cx, access), .role = role,
                      .is_constant =
                          role != RESULTS && expr_reads_only(cx, read, pairing->mapper->schedule->constants)};
    use.value = value = role == DATA || role == WEIGHTS ? value : in_view(cx, pairing->view, value);
    if (is_source && value->kind == EXPR_LOAD && value->type == access->type && value->count) {
        use.source = value;
        use.source_position = simplify_expr(cx, scope_of_view(cx, pairing->view), expr_flat_position(cx, value));
    }
    for (int i = 0; i < way->groups.count; i++) {
        Group *group = &way->groups.items[i];
        bool varies = role == RESULTS && group->reduces && group->may_cut && !group->accumulates;
        vec_each (axis, group->axes)
            varies |= expr_contains(value, axis->var);
        use.varies |= (uint32_t)varies << i;
        vec_each (digit, group->digits)
            use.has |= (uint32_t)expr_contains(access, axes[*digit].var) << i;
        if (!varies || (role == RESULTS && group->reduces))
            continue;
        group->is_single |= !(use.has >> i & 1);
        vec_each (digit, group->digits)
            if (use.has >> i & 1 && !expr_contains(access, axes[*digit].var))
                way->longest[*digit] = 1;
    }
    vec_push(cx, &way->uses, use);
}

static void add_uses(Pairing *pairing)
{
    Context *cx = pairing->mapper->cx;
    Way *way = &pairing->way;
    const Match *match = way->match;
    const Pattern *pattern = match->pattern;
    add_use(pairing, RESULTS, pattern->formula.target, way->result, true);
    if (way->element) {
        bool is_inside = true;
        for (int i = 0; i < way->element->count; i++) {
            Range range = range_of(cx, scope_of_view(cx, pairing->view), way->element->args[i]);
            bool is_padded = false;
            for (int j = 0; j < pattern->windows.count; j++)
                is_padded |= way->slides[j].dimension == i && way->slides[j].is_padded;
            is_inside &= is_padded || (range.min >= 0 && range.max < way->element->buffer->shape[i]->value.integer);
        }
        add_use(pairing, DATA, pattern->factors[DATA].element, match_element(cx, match, DATA, way->element),
                is_inside || !match->padding);
    }
    if (pattern->factor_count == 2)
        add_use(pairing, WEIGHTS, pattern->factors[WEIGHTS].element, pairing->view->weights, true);
    for (int i = 0; i < match->values.from.count; i++)
        add_use(pairing, ROLE_COUNT, match->values.from.items[i], match->values.to.items[i], true);
    /* An operand that holds several things is laid out afresh. */
    vec_each (use, way->uses)
        vec_each (other, way->uses)
            if (other != use && other->access->buffer == use->access->buffer) {
                use->source = NULL;
                use->varies |= other->varies;
                use->has |= other->has;
                use->is_constant &= other->is_constant;
            }
}

/* The part goes to a buffer of its own, unless it is all. */
static const Expr *result_of(Mapper *mapper, const Match *match)
{
    Context *cx = mapper->cx;
    const Formula *formula = &mapper->subject->formula;
    Type type = match->pattern->formula.target->type;
    if (match->part == match->epilogue && type == formula->target->type &&
        !expr_reads(formula->value, formula->target->buffer))
        return formula->target;
    ExprList vars = {0}, extents = {0};
    vec_each (axis, formula->axes)
        if (!axis->reduces) {
            vec_push(cx, &vars, axis->var);
            vec_push(cx, &extents, axis->extent);
        }
    if (!vars.count || vars.count > MAX_RANK)
        return vars.count ? NULL
                          : expr_load(cx, buffer_new(cx, "part", type, 1, (const Expr *[]){expr_index(cx, 1)}),
                                      (const Expr *[]){expr_index(cx, 0)});
    return expr_load(cx, buffer_new(cx, "part", type, vars.count, extents.items), vars.items);
}

static void add_way(Mapper *mapper, const Match *match, const View *view, Sliding sliding, WayList *ways)
{
    Context *cx = mapper->cx;
    const Pattern *pattern = match->pattern;
    SlideChoice chosen[MAX_RANK];
    int windows = pattern->windows.count, count = choose_slides(mapper, match, view, chosen), padded = 0;
    if (sliding >= SLIDES_NOT ? !windows && sliding != SLIDES_NOT
                              : !count || (sliding == SLIDES_LAST && count == windows))
        return;
    count = sliding >= SLIDES_NOT ? 0 : count;
    for (int i = 0; i < count; i++)
        padded += chosen[i].slide.is_padded;
    Pairing pairing = {mapper, view, .way = {match, .element = view->element, .result = result_of(mapper, match)}};
    if ((match->pads && !padded) || !pairing.way.result)
        return;
    vec_each (axis, view->axes)
        if (exprs_find(mapper->subject->kept, axis->var) >= 0) {
            add_group(&pairing, axis->direction == DEPTH, -1);
            add_axis(&pairing, axis);
        }
    add_direction(&pairing, BATCH);
    add_direction(&pairing, COLUMNS);
    for (int i = 0, first = sliding == SLIDES_LAST ? windows - count : 0; i < windows; i++)
        add_slide(&pairing, i, i >= first && i < first + count ? &chosen[i - first] : NULL, sliding);
    add_direction(&pairing, ROWS);
    add_direction(&pairing, DEPTH);
    const Scope *scope = instr_scope(cx, pattern->instr);
    for (int i = 0; i < pattern->formula.axes.count; i++)
        pairing.way.longest[i] = int64_min(range_of(cx, scope, pattern->formula.axes.items[i].extent).max, INT32_MAX);
    if (pairing.way.groups.count > MAX_GROUPS || match->values.from.count + ROLE_COUNT > MAX_USES)
        return;
    add_uses(&pairing);
    vec_push(cx, ways, pairing.way);
}

static View with_directions(Context *cx, View view, Direction from, Direction to, bool only_last)
{
    SubjectAxes given = view.axes;
    view.axes = (SubjectAxes){0};
    vec_each (axis, given) {
        vec_push(cx, &view.axes, *axis);
        if (axis->direction == from && (!only_last || axis == &vec_last(given)))
            vec_last(view.axes).direction = to;
    }
    return view;
}

WayList ways_find(Mapper *mapper, const Match *match)
{
    Context *cx = mapper->cx;
    const Pattern *pattern = match->pattern;
    View plain = plain_view(mapper, match);
    Vec(View) views = {0};
    bool has_columns = has_direction(pattern, COLUMNS), has_batch = has_direction(pattern, BATCH), is_columnar = false;
    int batch = -1;
    for (int i = 0; i < plain.axes.count; i++) {
        const SubjectAxis *axis = &plain.axes.items[i];
        batch = axis->direction == BATCH && exprs_find(mapper->subject->kept, axis->var) < 0 ? i : batch;
        is_columnar |= axis->direction == COLUMNS;
    }
    if (batch >= 0 && !has_batch && has_columns && has_direction(pattern, DEPTH) && match->zero_weight &&
        type_is_integer(match->total->type)) {
        int64_t channels = plain.axes.items[batch].extent;
        for (int64_t size = int64_min(channels, 1024), last = INT32_MAX; size > 1; size--)
            if (channels % size == 0 && size * 3 <= last * 2)
                vec_push(cx, &views, split_batch(cx, plain, match, batch, last = size, true));
    }
    if (!pattern->factor_count && has_columns && !is_columnar)
        vec_push(cx, &views, with_directions(cx, plain, ROWS, COLUMNS, true));
    if (is_columnar && !has_columns && (has_batch || !pattern->factor_count))
        vec_push(cx, &views, with_directions(cx, plain, COLUMNS, has_batch ? BATCH : ROWS, false));
    if (is_columnar && !has_columns && !pattern->factor_count)
        vec_push(cx, &views, with_directions(cx, with_directions(cx, plain, ROWS, BATCH, false), COLUMNS, ROWS, false));
    vec_push(cx, &views, plain);
    WayList ways = {0};
    vec_each (view, views)
        for (Sliding sliding = SLIDES_FIRST; sliding < SLIDING_COUNT && !cx->failed; sliding++)
            add_way(mapper, match, view, sliding, &ways);
    return ways;
}
