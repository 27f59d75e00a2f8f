/* Solves an instruction's sizes, strides and padding for one site.
 * It works on numbers alone, since the search for tiles asks often. */
#include "schedule/layers/mapping.h"

#include "base/text.h"
#include "ir/linear.h"
#include "syntax/print.h"

enum { MAX_EQUATIONS = 96, LARGEST_SIZE = 1 << 30, VALUES_TRIED = 130 };

typedef struct Equation {
    const Expr *expr;
    int64_t value;
    bool is_needed; /* otherwise only wished for */
} Equation;

typedef struct System {
    Equation equations[MAX_EQUATIONS];
    int count;
} System;

static void add_equation(System *system, const Expr *expr, int64_t value, bool is_needed)
{
    if (system->count < MAX_EQUATIONS)
        system->equations[system->count++] = (Equation){expr, value, is_needed};
}

/* How many different sizes and values have no number yet: 0, 1, or 2 for more. */
static int count_unknowns(const Numbers *numbers, const Expr *expr, const Expr **unknown)
{
    int64_t value;
    if (expr->kind == EXPR_VAR || expr->kind == EXPR_LOAD) {
        bool is_new = expr != *unknown && !numbers_evaluate(numbers, expr, &value);
        *unknown = is_new && !*unknown ? expr : *unknown;
        return is_new * (expr->count ? 2 : 1);
    }
    int count = 0;
    for (int i = 0; i < expr->count; i++)
        count += count_unknowns(numbers, expr->args[i], unknown);
    return count < 2 ? count : 2;
}

static int64_t value_with(Numbers *numbers, const Expr *expr, const Expr *unknown, int64_t value)
{
    numbers_set(numbers, unknown, value);
    return numbers_value(numbers, expr);
}

/* If `expr` has one unknown, gives that the least value at which it reaches `wanted`. */
static bool solve_one(Numbers *numbers, const Expr *expr, int64_t wanted)
{
    const Expr *unknown = NULL;
    if (count_unknowns(numbers, expr, &unknown) != 1)
        return false;
    int64_t low = unknown->kind == EXPR_VAR, high = int64_min(LARGEST_SIZE, type_max(unknown->type));
    if (expr == unknown)
        low = high = int64_clamp(wanted, low, high);
    int64_t sign = value_with(numbers, expr, unknown, high) < value_with(numbers, expr, unknown, low) ? -1 : 1;
    for (int64_t reach = 1; low < high; reach *= 2) {
        int64_t middle = low + int64_min(reach - 1, (high - low) / 2);
        if (sign * value_with(numbers, expr, unknown, middle) >= sign * wanted)
            high = middle;
        else
            low = middle + 1;
    }
    numbers_set(numbers, unknown, low);
    return true;
}

const Expr *sizes_broken_condition(const Pattern *pattern, const Numbers *numbers)
{
    int64_t holds;
    vec_each (condition, pattern->conditions)
        if (numbers_evaluate(numbers, *condition, &holds) && !holds)
            return *condition;
    return NULL;
}

int64_t axis_least_length(const Way *way, int axis, int64_t wanted)
{
    const Pattern *pattern = way->match->pattern;
    const Expr *extent = pattern->formula.axes.items[axis].extent;
    Numbers numbers;
    int64_t found;
    if (expr_get_int(extent, &found))
        return found >= wanted && found <= way->longest[axis] ? found : 0;
    for (int64_t length = wanted; length <= int64_min(way->longest[axis], 2 * wanted + VALUES_TRIED); length++) {
        numbers.count = 0;
        if (!solve_one(&numbers, extent, length) ||
            (numbers_value(&numbers, extent) == length && !sizes_broken_condition(pattern, &numbers)))
            return length;
    }
    return 0;
}

/* The least from `least` up that breaks no condition; else `least`. */
static void choose_value(const Pattern *pattern, Numbers *numbers, const Expr *name, int64_t least)
{
    for (int64_t value = least; value <= int64_min(least + VALUES_TRIED, type_max(name->type)); value++) {
        numbers_set(numbers, name, value);
        if (!sizes_broken_condition(pattern, numbers))
            return;
    }
    numbers_set(numbers, name, least);
}

/* A wish that `where` rules out, such as a stride of 1 for a single position, is dropped. */
static void solve_system(const Pattern *pattern, const System *system, Numbers *numbers)
{
    for (bool has_solved = true; has_solved;) {
        has_solved = false;
        for (int round = 0; round < 3 && !has_solved; round++)
            for (int i = 0; i < system->count && !(round && has_solved); i++) {
                const Equation *equation = &system->equations[i];
                if (equation->is_needed != (round < 2) || (!round && equation->expr->count) ||
                    !solve_one(numbers, equation->expr, equation->value))
                    continue;
                has_solved = true;
                if (!equation->is_needed)
                    choose_value(pattern, numbers, numbers->names[numbers->count - 1],
                                 numbers->values[numbers->count - 1]);
            }
    }
}

static int64_t valid_taps(const Way *way, const CallSite *site, int index)
{
    const Window *window = &way->match->pattern->windows.items[index];
    int group = way->slides[index].taps;
    return group >= 0 ? way->groups.items[group].total : window->tap >= 0 ? site->lengths[window->tap] : 1;
}

/* Spare windows that take depth must not overlap. */
static void add_window_steps(const Way *way, const CallSite *site, int index, System *system)
{
    const Window *window = &way->match->pattern->windows.items[index];
    const Slide *slide = &way->slides[index];
    int64_t taps = valid_taps(way, site, index);
    bool moves = slide->positions >= 0 ? site->spans[slide->positions].valid > 1 : site->lengths[window->position] > 1;
    add_equation(system, window->stride, !moves ? 1 : slide->taps < 0 ? taps : slide->stride, moves);
    if (window->tap >= 0)
        add_equation(system, window->dilation, taps > 1 ? slide->dilation : 1, taps > 1);
}

static int64_t rows_read(const Way *way, const CallSite *site, int index)
{
    const Window *window = &way->match->pattern->windows.items[index];
    const Slide *slide = &way->slides[index];
    if (slide->positions >= 0)
        return site->spans[slide->positions].rows;
    return (site->lengths[window->position] - 1) * numbers_value(&site->sizes, window->stride) +
           valid_taps(way, site, index);
}

/* A whole dimension of the data keeps its length, so that the data can stay where it is. */
static int64_t rows_wished(const Way *way, const CallSite *site, int index)
{
    const Pattern *pattern = way->match->pattern;
    const Window *window = &pattern->windows.items[index];
    const Slide *slide = &way->slides[index];
    int64_t rows = rows_read(way, site, index);
    if (!pattern->factors[DATA].padding)
        rows = (site->lengths[window->position] - 1) * numbers_value(&site->sizes, window->stride) + 1 +
               (window->tap < 0 ? 0 : site->lengths[window->tap] - 1) * numbers_value(&site->sizes, window->dilation) +
               numbers_value(&site->sizes, window->offset);
    bool is_whole = slide->positions >= 0 && slide->is_plain && (slide->is_padded || slide->begin == 0) &&
                    site->spans[slide->positions].valid == way->groups.items[slide->positions].total;
    return is_whole && slide->extent - int64_max(slide->begin, 0) < rows + slide->stride
               ? int64_max(rows, slide->extent - int64_max(slide->begin, 0))
               : rows;
}

static bool reject_value(Mapper *mapper, const Way *way, const CallSite *site, const Expr *expr, int64_t wanted,
                         const char *what)
{
    Context *cx = mapper->cx;
    return REJECT(mapper, NEAR_IN_VALUES, "the layer needs %s of %lld, where %s has %s%s", what, (long long)wanted,
                  way->match->pattern->name, print_expr(cx, expr),
                  expr->kind == EXPR_CONST ? ""
                                           : cx_format(cx, " = %lld", (long long)numbers_value(&site->sizes, expr)));
}

static bool check_window(Mapper *mapper, const Way *way, CallSite *site, int index)
{
    const Pattern *pattern = way->match->pattern;
    const Window *window = &pattern->windows.items[index];
    const Slide *slide = &way->slides[index];
    const TileSpan *span = slide->positions >= 0 ? &site->spans[slide->positions] : &(TileSpan){0};
    int64_t added = -numbers_value(&site->sizes, window->offset) - span->before, taps = valid_taps(way, site, index);
    int64_t dilation = numbers_value(&site->sizes, window->dilation);
    if (added && (window->tap < 0 || added < 0 || dilation < 1 || added % dilation ||
                  added / dilation + taps > site->lengths[window->tap]))
        return reject_value(mapper, way, site, expr_unary(mapper->cx, OP_NEG, window->offset), span->before,
                            "a padding");
    if (added)
        site->shifts[window->tap] = added / dilation;
    const Expr *size = pattern->factors[DATA].element->buffer->shape[window->dimension];
    int64_t rows = rows_read(way, site, index), room = numbers_value(&site->sizes, size);
    return (span->is_clipped ? room == rows : room >= rows) || reject_value(mapper, way, site, size, rows, "an input");
}

static bool check_conditions(Mapper *mapper, const Pattern *pattern, const Numbers *numbers)
{
    Context *cx = mapper->cx;
    const Expr *broken = sizes_broken_condition(pattern, numbers);
    if (!broken || (mapper->difference && mapper->nearness >= NEAR_IN_VALUES))
        return !broken;
    Text values = {.cx = cx};
    for (int i = 0; i < numbers->count; i++)
        if (expr_contains(broken, numbers->names[i]))
            text_printf(&values, "%s %s is %lld", values.length ? " and" : ", but here",
                        print_expr(cx, numbers->names[i]), (long long)numbers->values[i]);
    return REJECT(mapper, NEAR_IN_VALUES, "%s needs %s%s", pattern->name, print_expr(cx, broken), text_string(&values));
}

static void solve_sizes(const Way *way, CallSite *site)
{
    const Pattern *pattern = way->match->pattern;
    const FormulaAxes axes = pattern->formula.axes;
    Numbers *numbers = &site->sizes;
    System system;
    system.count = numbers->count = 0;
    vec_each (use, way->uses)
        if (!use->access->count && use->access != pattern->formula.target && use->value->kind == EXPR_CONST)
            numbers_set(numbers, use->access, use->value->value.integer);
    for (int i = 0; i < axes.count; i++)
        add_equation(&system, axes.items[i].extent, site->lengths[i], true);
    for (int i = 0; i < pattern->windows.count; i++)
        add_window_steps(way, site, i, &system);
    for (int i = 0; i < pattern->windows.count; i++)
        add_equation(&system, pattern->windows.items[i].offset,
                     way->slides[i].positions >= 0 ? -site->spans[way->slides[i].positions].before : 0, false);
    solve_system(pattern, &system, numbers);
    for (int i = 0; i < pattern->windows.count; i++)
        add_equation(&system, pattern->factors[DATA].element->buffer->shape[pattern->windows.items[i].dimension],
                     rows_wished(way, site, i), false);
    Numbers last = *numbers;
    int64_t size;
    for (int i = 0; i < axes.count; i++)
        numbers_set(&last, axes.items[i].var, site->lengths[i] - 1);
    vec_each (use, way->uses)
        for (int i = 0; i < use->access->count; i++)
            if (!numbers_evaluate(numbers, use->access->buffer->shape[i], &size))
                add_equation(&system, use->access->buffer->shape[i], numbers_value(&last, use->access->args[i]) + 1,
                             false);
    solve_system(pattern, &system, numbers);
}

static bool is_stride(const Proc *meaning, const Expr *size)
{
    vec_each (operand, meaning->params)
        for (int i = 0; i < (*operand)->rank && (*operand)->strides[0]; i++)
            if (expr_contains((*operand)->strides[i], size))
                return true;
    return false;
}

/* What nothing else decides, such as the padding after the data, is what `where` wants. */
bool sizes_finish(Mapper *mapper, const Way *way, Numbers *numbers, bool with_strides)
{
    const Pattern *pattern = way->match->pattern;
    const Proc *meaning = pattern->instr->meaning;
    int64_t value;
    vec_each (size, meaning->sizes)
        if (!numbers_evaluate(numbers, *size, &value) && (with_strides || !is_stride(meaning, *size)))
            choose_value(pattern, numbers, *size, 1);
    vec_each (operand, meaning->params) {
        const Expr *load = (*operand)->rank ? NULL : expr_load(mapper->cx, *operand, NULL);
        if (load && load != pattern->formula.target && exprs_find(way->match->values.from, load) < 0 &&
            !numbers_evaluate(numbers, load, &value))
            choose_value(pattern, numbers, load, 0);
    }
    return check_conditions(mapper, pattern, numbers);
}

bool site_solve(Mapper *mapper, const Way *way, CallSite *site)
{
    const Pattern *pattern = way->match->pattern;
    solve_sizes(way, site);
    if (!sizes_finish(mapper, way, &site->sizes, false))
        return false;
    for (int i = 0; i < pattern->formula.axes.count; i++)
        if (numbers_value(&site->sizes, pattern->formula.axes.items[i].extent) != site->lengths[i])
            return reject_value(mapper, way, site, pattern->formula.axes.items[i].extent, site->lengths[i], "a length");
    for (int i = 0; i < pattern->windows.count; i++) {
        System steps;
        steps.count = 0;
        add_window_steps(way, site, i, &steps);
        for (int j = 0; j < steps.count; j++)
            if (steps.equations[j].is_needed &&
                numbers_value(&site->sizes, steps.equations[j].expr) != steps.equations[j].value)
                return reject_value(mapper, way, site, steps.equations[j].expr, steps.equations[j].value,
                                    j ? "a dilation" : "a stride");
        if (!check_window(mapper, way, site, i))
            return false;
    }
    return true;
}

/* Strides that are open get the source's, or else the least that keeps the rows apart. */
void sizes_solve_strides(const Pattern *pattern, Numbers *numbers, const Buffer *operand,
                         const int64_t strides[MAX_RANK])
{
    int64_t span = 1;
    for (int i = operand->rank - 1; i >= 0 && operand->strides[0]; i--) {
        if (solve_one(numbers, operand->strides[i], strides[i] > 0 ? strides[i] : span) && strides[i] <= 0)
            choose_value(pattern, numbers, numbers->names[numbers->count - 1], numbers->values[numbers->count - 1]);
        span += (numbers_value(numbers, operand->shape[i]) - 1) * numbers_value(numbers, operand->strides[i]);
    }
}
