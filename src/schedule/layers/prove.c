/* Proves that the calls of a site do the layer's work, from what the instruction `does` at these very sizes:
 *
 *   - its conditions hold, and it stays within its operands, which lie within their buffers;
 *   - it pads exactly where the layer does, and elsewhere each access finds the element that its value is bound to;
 *   - no two results, weights or parameters share an element, so those beyond the layer's can be ignored, or be 0;
 *   - its arithmetic on those elements is the layer's. */
#include "schedule/layers/mapping.h"

#include "analysis/check.h"
#include "analysis/solver.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "syntax/print.h"

typedef struct Prover {
    Mapper *mapper;
    const Way *way;
    const CallSite *site;
    const Scope *scope;
    const Expr *box;    /* the instruction's axes and the tiles are in range */
    const Expr *valid;  /* and the point is within the layer */
    Substitution axes;  /* the subject's, at that point */
    Substitution start; /* the pattern's, at the tile's first point */
} Prover;

const Expr *group_index(Context *cx, const Way *way, const CallSite *site, const Group *group)
{
    const Expr *index = expr_index(cx, 0);
    vec_each (digit, group->digits) {
        const Expr *var = way->match->pattern->formula.axes.items[*digit].var;
        index = expr_add(cx, expr_with(cx, OP_MUL, index, site->lengths[*digit]),
                         expr_with(cx, OP_SUB, var, site->shifts[*digit]));
    }
    return index;
}

void group_place(Context *cx, const Group *group, const TileSpan *span, const Expr *tile, const Expr *index,
                 Substitution *axes)
{
    index = expr_add(cx, expr_with(cx, OP_MUL, expr_with(cx, OP_ADD, tile, span->first), span->step), index);
    for (int i = group->axes.count - 1; i >= 0; i--) {
        const SubjectAxis *axis = &group->axes.items[i];
        substitution_add(cx, axes, axis->var, i ? expr_with(cx, OP_MOD, index, axis->extent) : index);
        index = expr_with(cx, OP_DIV, index, axis->extent);
    }
}

static const Expr *within(Context *cx, const Expr *index, int64_t extent)
{
    return expr_and(cx, expr_with(cx, OP_GE, index, 0), expr_with(cx, OP_LT, index, extent));
}

static const Expr *bounded_var(Prover *prover, const Expr *var, int64_t extent)
{
    Context *cx = prover->mapper->cx;
    prover->scope = scope_bound(cx, prover->scope, var, (Range){0, extent - 1});
    prover->box = expr_and(cx, prover->box, within(cx, var, extent));
    return var;
}

/* An expression of either side, over the pattern's axes and the tiles. */
static const Expr *here(const Prover *prover, const Expr *expr)
{
    Context *cx = prover->mapper->cx;
    expr = numbers_substitute(cx, &prover->site->sizes, expr_substitute(cx, expr, &prover->axes));
    return simplify_expr(cx, prover->scope, expr);
}

static bool implies(const Prover *prover, const Expr *given, const Expr *claim)
{
    Context *cx = prover->mapper->cx;
    claim = here(prover, claim);
    const Expr *exception = expr_and(cx, expr_and(cx, prover->box, here(prover, given)), expr_unary(cx, OP_NOT, claim));
    return expr_is_int(claim, 1) || (!cx->failed && solve(cx, exception).verdict == VERDICT_NEVER);
}

static const Expr *equal(Context *cx, const Expr *a, const Expr *b)
{
    return expr_with(cx, OP_EQ, expr_sub(cx, a, b), 0);
}

static bool stays_inside(const Prover *prover)
{
    Mapper *mapper = prover->mapper;
    Context *cx = mapper->cx;
    const Pattern *pattern = prover->way->match->pattern;
    const Numbers *sizes = &prover->site->sizes;
    Substitution values = {0};
    for (int i = 0; i < sizes->count; i++)
        substitution_add(cx, &values, sizes->names[i],
                         expr_const(cx, sizes->names[i]->type, (Scalar){sizes->values[i]}));
    const Proc *meaning = proc_bind_sizes(cx, pattern->instr->meaning, &values);
    const Stmt *body = simplify_stmt(cx, NULL, meaning->body);
    if (cx->failed || check_bounds(cx, proc_with_body(cx, meaning, body)))
        return !cx->failed;
    const char *reason = cx->error_reason;
    cx_take_refusal(cx);
    return REJECT(mapper, NEAR_IN_SIZES, "at the layer's sizes, in %s, %s", pattern->name, reason);
}

static bool conditions_hold(const Prover *prover)
{
    Context *cx = prover->mapper->cx;
    const Match *match = prover->way->match;
    vec_each (condition, match->pattern->conditions) {
        const Expr *bound =
            numbers_substitute(cx, &prover->site->sizes, expr_substitute(cx, *condition, &match->values));
        if (!simplify_proves(cx, NULL, bound))
            return REJECT(prover->mapper, NEAR_IN_SIZES, "%s needs %s, and %s may not hold", match->pattern->name,
                          print_expr(cx, *condition), print_expr(cx, bound));
    }
    return true;
}

/* `same` says whether the two are one access, which may then be compared only at different points. */
static bool are_apart(const Prover *prover, const Expr *a, const Expr *b, bool is_same, uint32_t ignored_dimensions)
{
    Context *cx = prover->mapper->cx;
    const FormulaAxes axes = prover->way->match->pattern->formula.axes;
    const Expr *collides = prover->box, *differs = expr_bool(cx, !is_same);
    Substitution twins = {0};
    for (int i = 0; i < axes.count; i++) {
        const Expr *var = axes.items[i].var;
        bool is_plain = false, is_used = false;
        for (int j = 0; j < a->count; j++) {
            is_plain |= is_same && a->args[j] == var;
            is_used |=
                !(ignored_dimensions >> j & 1) && (expr_contains(a->args[j], var) || expr_contains(b->args[j], var));
        }
        if (is_plain || !is_used || prover->site->lengths[i] == 1)
            continue;
        substitution_add(cx, &twins, var, var_twin(cx, var));
        collides = expr_and(cx, collides, within(cx, var_twin(cx, var), prover->site->lengths[i]));
        differs = expr_binary(cx, OP_OR, differs, expr_binary(cx, OP_NE, var, var_twin(cx, var)));
    }
    for (int i = 0; i < a->count; i++)
        if (!(ignored_dimensions >> i & 1))
            collides = expr_and(cx, collides, equal(cx, a->args[i], expr_substitute(cx, b->args[i], &twins)));
    return expr_is_int(differs, 0) || implies(prover, collides, expr_unary(cx, OP_NOT, differs));
}

/* Each element of a copy is written once. Data on a slide is copied by its rows; a spare window's taps with weights of
 * 0 may read any element. */
static bool has_own_elements(const Prover *prover, const OperandUse *use)
{
    Context *cx = prover->mapper->cx;
    const Way *way = prover->way;
    const Pattern *pattern = way->match->pattern;
    const Expr *access = use->access;
    uint32_t sliding = 0;
    for (int i = 0; use->role == DATA && i < pattern->windows.count; i++) {
        const Window *window = &pattern->windows.items[i];
        sliding |= (uint32_t)(way->slides[i].dimension >= 0) << window->dimension;
        if (way->slides[i].taps >= 0 && window->tap >= 0)
            access = expr_replace(cx, access, pattern->formula.axes.items[window->tap].var,
                                  expr_index(cx, prover->site->shifts[window->tap]));
    }
    vec_each (other, way->uses)
        if (other->access->buffer == access->buffer && other->access != use->access &&
            !are_apart(prover, use->access, other->access, false, 0))
            return false;
    return are_apart(prover, access, access, true, sliding) &&
           implies(prover, expr_bool(cx, true), operand_is_spread_out(cx, access->buffer));
}

/* An operand has an element for each value that it is bound to, and a weight of 0 for each term beyond the layer's. */
static bool tells_points_apart(const Prover *prover, const OperandUse *use, bool is_copied)
{
    const Way *way = prover->way;
    for (int i = 0; i < way->groups.count; i++) {
        const Group *group = &way->groups.items[i];
        bool has_zeros = group->reduces && site_pads(way, prover->site, 1U << i),
             is_needed = has_zeros && use->role == WEIGHTS;
        if ((has_zeros && !way->match->zero_weight) || (is_needed && !is_copied))
            return false;
        vec_each (axis, group->axes)
            is_needed |= prover->site->spans[i].valid > 1 && expr_contains(use->value, axis->var);
        vec_each (digit, group->digits) {
            /* A value has the instruction's own axis if it makes up for a term in that. */
            const Expr *var = way->match->pattern->formula.axes.items[*digit].var;
            if ((is_needed || expr_contains(use->value, var)) && prover->site->lengths[*digit] > 1 &&
                !expr_contains(use->access, var))
                return false;
        }
    }
    return true;
}

static bool pads_alike(const Prover *prover)
{
    Context *cx = prover->mapper->cx;
    const Way *way = prover->way;
    const Pattern *pattern = way->match->pattern;
    const Expr *inside = expr_bool(cx, true), *own = pattern->factors[DATA].inside, *rows = inside;
    for (int i = 0; i < pattern->windows.count; i++) {
        const Slide *slide = &way->slides[i];
        if (slide->dimension < 0)
            continue;
        const TileSpan *span = &prover->site->spans[slide->positions];
        const Expr *subscript = here(prover, way->element->args[slide->dimension]);
        const Expr *row = expr_with(cx, OP_SUB, expr_sub(cx, subscript, expr_substitute(cx, subscript, &prover->start)),
                                    span->before);
        const Expr *found = pattern->factors[DATA].element->args[pattern->windows.items[i].dimension];
        rows = expr_and(cx, rows, expr_and(cx, equal(cx, found, row), within(cx, row, span->rows)));
        if (slide->is_padded)
            inside = expr_and(cx, inside, within(cx, subscript, slide->extent));
    }
    return implies(prover, expr_and(cx, prover->valid, inside), expr_and(cx, own, rows)) &&
           implies(prover, expr_and(cx, prover->valid, own), inside);
}

static bool lies_in_source(const Prover *prover, const OperandUse *use)
{
    Context *cx = prover->mapper->cx;
    const CallSite *site = prover->site;
    const Buffer *operand = use->access->buffer;
    const Expr *distance = here(prover, expr_sub(cx, use->source_position, use->position));
    const Expr *start = expr_substitute(cx, distance, &prover->start);
    int64_t room = site_span(site, use->source->buffer) - site_span(site, operand) + 1;
    const Expr *offset =
        expr_with(cx, OP_MOD, start, int64_max(operand->alignment_bytes / type_bytes(operand->type), 1));
    return implies(prover, prover->valid,
                   expr_and(cx, expr_and(cx, equal(cx, distance, start), expr_with(cx, OP_EQ, offset, 0)),
                            within(cx, start, room)));
}

bool site_prove(Mapper *mapper, const Way *way, const CallSite *site)
{
    Context *cx = mapper->cx;
    const Pattern *pattern = way->match->pattern;
    Prover prover = {mapper, way, site, .box = expr_bool(cx, true), .valid = expr_bool(cx, true)};
    for (int i = 0; i < pattern->formula.axes.count; i++)
        substitution_add(cx, &prover.start, bounded_var(&prover, pattern->formula.axes.items[i].var, site->lengths[i]),
                         expr_index(cx, site->shifts[i]));
    for (int i = 0; i < way->groups.count; i++) {
        const Group *group = &way->groups.items[i];
        const Expr *index = group_index(cx, way, site, group);
        const Expr *tile = bounded_var(&prover, expr_var(cx, "tile"), site->spans[i].count);
        group_place(cx, group, &site->spans[i], tile, index, &prover.axes);
        prover.valid = expr_and(cx, prover.valid, within(cx, index, site->spans[i].valid));
    }
    if (!conditions_hold(&prover) || !stays_inside(&prover))
        return false;
    if (way->element && !pads_alike(&prover))
        return REJECT(mapper, NEAR_IN_SIZES, "%s reads or pads other rows than the layer does", pattern->name);
    for (int i = 0; i < way->uses.count; i++) {
        const OperandUse *use = &way->uses.items[i];
        const Buffer *operand = use->access->buffer;
        bool is_value = !operand->rank && use->role != RESULTS;
        if (!tells_points_apart(&prover, use, is_value || site->is_copied[i]) ||
            (!is_value && !has_own_elements(&prover, use)))
            return REJECT(mapper, NEAR_IN_SIZES, "%s of %s has one element where the layer has several", operand->name,
                          pattern->name);
        if (!is_value && !site->is_copied[i] && !buffer_is_on_device(pattern->instr->device, operand) &&
            !lies_in_source(&prover, use))
            return REJECT(mapper, NEAR_IN_SIZES, "%s is not laid out as %s of %s", use->source->buffer->name,
                          operand->name, pattern->name);
    }
    return match_prove_epilogue(mapper, way->match, &site->sizes);
}
