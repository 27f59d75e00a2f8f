/* Reads the layer around a statement, and tries each way to give it to an instruction. Read mapping.h first. */
#include "schedule/layers/mapping.h"

#include "analysis/solver.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "schedule/matching/select.h"
#include "schedule/primitive.h"

#include <math.h>

/* Statements of the kernel's body, from `first` to before `end`. */
typedef struct Stages {
    int first, end;
    const Buffer *result;
} Stages;

bool mapper_note(Mapper *mapper, Nearness nearness, const char *difference)
{
    mapper->difference = difference;
    mapper->nearness = nearness;
    return false;
}

/* The one buffer that a statement writes for others, or NULL. */
static const Buffer *result_of(Context *cx, const Stmt *stage)
{
    BufferList written = {0};
    vec_each (buffer, stmt_buffers(cx, stage))
        if (stmt_writes(stage, *buffer) && !stmt_find_let(stage, *buffer))
            vec_push(cx, &written, *buffer);
    return written.count == 1 ? written.items[0] : NULL;
}

static bool reduces(Context *cx, const Stmt *stage)
{
    vec_each (store, stmt_find_all(cx, stage, STMT_STORE))
        if (reduction_of(*store) || (*store)->store.updates)
            return true;
    return false;
}

bool stage_only_copies(Context *cx, const Stmt *stage)
{
    StmtList stores = stmt_find_all(cx, stage, STMT_STORE);
    if (stores.count != 1 || stores.items[0]->store.updates)
        return !stores.count;
    const Expr *value = stores.items[0]->store.value;
    while (expr_is_op(value, OP_SELECT) && value->args[2]->kind == EXPR_CONST && !expr_reads_tensor(value->args[0]))
        value = value->args[1];
    return (value->kind == EXPR_LOAD && !load_looks_up(value)) || value->kind == EXPR_CONST;
}

static bool is_private(const Proc *proc, Stages stages, const Buffer *buffer)
{
    for (int i = 0; i < stmt_count(proc->body); i++)
        if ((i < stages.first || i >= stages.end) && stmt_at(proc->body, i)->kind != STMT_LET &&
            stmt_uses(stmt_at(proc->body, i), buffer))
            return false;
    return buffers_find(proc->params, buffer) < 0;
}

/* Takes in the stages next to it that start its sums or pad its data, or those that finish its results. */
static Stages widen(Context *cx, const Proc *proc, Stages stages, int step)
{
    for (Stages wider = stages; step < 0 ? wider.first > 0 : wider.end < stmt_count(proc->body);) {
        const Stmt *next = stmt_at(proc->body, step < 0 ? --wider.first : wider.end++);
        if (next->kind == STMT_LET)
            continue;
        const Buffer *written = result_of(cx, next);
        if (!written || reduces(cx, next) || stmt_find(next, STMT_CALL) ||
            (step > 0 && !stmt_reads(next, wider.result)))
            break;
        wider.result = step > 0 ? written : wider.result;
        bool is_closed = true;
        for (int i = wider.first; i < wider.end; i++) {
            const Buffer *inner = result_of(cx, stmt_at(proc->body, i));
            is_closed &= !inner || inner == wider.result || is_private(proc, wider, inner);
        }
        stages = is_closed ? wider : stages;
    }
    return stages;
}

static bool is_same_condition(Context *cx, const Formula *formula, const Expr *a, const Expr *b)
{
    const Expr *differs =
        expr_binary(cx, OP_OR, expr_and(cx, a, expr_unary(cx, OP_NOT, b)), expr_and(cx, b, expr_unary(cx, OP_NOT, a)));
    vec_each (axis, formula->axes)
        differs =
            expr_and(cx, differs,
                     expr_and(cx, expr_with(cx, OP_GE, axis->var, 0), expr_binary(cx, OP_LT, axis->var, axis->extent)));
    return !cx->failed && solve(cx, differs).verdict == VERDICT_NEVER;
}

/* The data is the factor that is padded, or else varies, or else does not move with the target's last subscript. */
static int data_merit(const Subject *subject, const Factor *factor)
{
    const Expr *last = NULL;
    vec_each (axis, subject->formula.axes)
        last = axis->reduces ? last : axis->var;
    int slides = 0;
    for (int i = 0; i < factor->element->count; i++)
        slides |= factor->element->args[i]->kind == EXPR_OP;
    return 8 * (factor->padding != NULL) + 4 * (buffers_find(subject->constants, factor->element->buffer) < 0) +
           2 * slides + !(last && expr_contains(factor->element, last));
}

static const char *read_factors(Context *cx, Subject *subject, const Substitution *once)
{
    Formula *formula = &subject->formula;
    Factor *factors = subject->factors;
    const Expr *term = formula->reduce->args[0], *whole = formula->reduce;
    if (expr_find(term, EXPR_REDUCE) || expr_find(expr_replace(cx, formula->value, whole, term), EXPR_REDUCE))
        return "the layer has more than one reduction";
    if (!(subject->factor_count = formula_factors(cx, formula, factors)))
        return "the layer's terms are neither elements nor products of two";
    for (int i = 0; i < subject->factor_count; i++) {
        const Expr *element = simplify_expr(cx, subject->scope, expr_substitute(cx, factors[i].element, once));
        factors[i].value = expr_substitute(cx, expr_replace(cx, factors[i].value, factors[i].element, element), once);
        factors[i].inside = simplify_expr(cx, subject->scope, expr_substitute(cx, factors[i].inside, once));
        factors[i].padding = expr_is_int(factors[i].inside, 1) ? NULL : factors[i].padding;
        factors[i].element = element;
        if (factors[i].padding && (expr_find(factors[i].padding, EXPR_VAR) ||
                                   !is_same_condition(cx, formula, factors[i].inside, load_inside(cx, element))))
            return "a condition on the layer's terms is more than padding";
    }
    if (subject->factor_count == 2 && data_merit(subject, &factors[WEIGHTS]) > data_merit(subject, &factors[DATA])) {
        Factor data = factors[WEIGHTS];
        factors[WEIGHTS] = factors[DATA];
        factors[DATA] = data;
    }
    return factors[WEIGHTS].padding ? "both of the layer's factors are padded" : NULL;
}

static const char *read_subject(Context *cx, const Schedule *schedule, Stages stages, Subject *subject)
{
    const Stmt *body = schedule->proc->body;
    StmtList parts = {0};
    for (int i = stages.first; i < stages.end; i++)
        if (stmt_at(body, i)->kind != STMT_LET)
            vec_push(cx, &parts, stmt_at(body, i));
    Formula *formula = &subject->formula;
    const char *why_not = formula_read(cx, NULL, stmt_seq(cx, parts), stages.result, formula);
    if (why_not)
        return cx_format(cx, "the layer is no single formula\n%s", why_not);
    FormulaAxes given = formula->axes;
    Substitution once = {0};
    const Stmt *visits = stmt_store(cx, formula->target, formula->target);
    formula->axes = (FormulaAxes){0};
    vec_each (axis, given) {
        int64_t extent = 0;
        if (!expr_get_int(axis->extent, &extent) || extent < 1 || schedule->proc->sizes.count)
            return "the layer's sizes have no values yet";
        if (extent == 1)
            substitution_add(cx, &once, axis->var, expr_index(cx, 0));
        else
            vec_push(cx, &formula->axes, *axis);
        subject->scope = scope_bound(cx, subject->scope, axis->var, (Range){0, extent - 1});
        visits = axis->reduces ? visits : stmt_loop(cx, axis->var, axis->extent, visits);
    }
    ExprList loads = expr_find_all(cx, formula->value, EXPR_LOAD);
    vec_each (load, loads) {
        for (int i = stages.first; i < stages.end; i++)
            if (*load != formula->target && stmt_writes(stmt_at(body, i), (*load)->buffer))
                return cx_format(cx, "the layer reads what it writes to %s", (*load)->buffer->name);
        if (!memory_is_cpus((*load)->buffer->memory) || buffer_in((*load)->buffer, MEMORY_REGISTER))
            return cx_format(cx, "%s is not in main memory", (*load)->buffer->name);
    }
    if (!nest_visits_once(cx, visits, formula->target) || !memory_is_cpus(stages.result->memory))
        return "the layer does not write each result once to main memory";
    why_not = formula->reduce ? read_factors(cx, subject, &once) : NULL;
    const Expr *padded = subject->factors[DATA].padding ? subject->factors[DATA].element : NULL;
    vec_each (load, loads) {
        const Expr *element = simplify_expr(cx, subject->scope, expr_substitute(cx, *load, &once));
        if (!why_not && element != padded && !simplify_proves(cx, subject->scope, load_inside(cx, element)))
            why_not = cx_format(cx, "the layer reads %s under a condition", element->buffer->name);
    }
    /* The reduction stays as it is, to be found in the value. */
    if (formula->reduce)
        substitution_add(cx, &once, formula->reduce, formula->reduce);
    formula->value = expr_substitute(cx, formula->value, &once);
    formula->target = expr_substitute(cx, formula->target, &once);
    return why_not;
}

static const char *find_subject(Context *cx, const Schedule *schedule, const Stmt *place, Stages *stages,
                                Subject *subject)
{
    const Proc *proc = schedule->proc;
    int at = 0;
    while (!stmt_contains(stmt_at(proc->body, at), place))
        at++;
    Stages own = {at, at + 1, result_of(cx, stmt_at(proc->body, at))};
    if (!own.result)
        return "the layer writes more than one tensor";
    StmtList around = place->kind == STMT_FOR ? stmt_enclosing_loops(cx, proc->body, place) : (StmtList){0};
    const char *why_not = "";
    for (int reach = reduces(cx, stmt_at(proc->body, at)) ? 3 : 0; reach >= 0 && why_not && !cx->failed; reach--) {
        *stages = reach & 2 ? widen(cx, proc, own, 1) : own;
        *stages = reach & 1 ? widen(cx, proc, *stages, -1) : *stages;
        *subject = (Subject){.constants = schedule->constants};
        vec_each (loop, around)
            vec_push(cx, &subject->kept, (*loop)->loop.var);
        why_not = read_subject(cx, schedule, *stages, subject);
        /* A stage that does more than pad would be repeated for each term. */
        if (!why_not && reach & 1 && subject->factor_count) {
            const Factor *data = &subject->factors[DATA];
            why_not = expr_work(data->value) > 2 || (subject->factor_count == 2 && expr_work(data[WEIGHTS].value) > 2)
                          ? ""
                          : NULL;
        }
    }
    return why_not;
}

static const char *kind_of(const Formula *formula, int factor_count)
{
    if (factor_count != 1)
        return factor_count ? "a sum of products" : "elementwise";
    return formula->reduce->op == OP_ADD   ? "a sum of elements"
           : formula->reduce->op == OP_MAX ? "a maximum"
           : formula->reduce->op == OP_MIN ? "a minimum"
                                           : "a product of elements";
}

typedef struct Best {
    const Stmt *statements;
    LayerCost cost;
    double cycles;
} Best;

static void try_way(Mapper *mapper, const Way *way, Best *best)
{
    Context *cx = mapper->cx;
    for (int copies_all = 0; copies_all < 2; copies_all++) {
        Plan plan;
        if (!plan_find(mapper, way, best->cycles, copies_all, &plan))
            return;
        bool is_proved = true;
        vec_each (site, plan.sites)
            is_proved = is_proved && site_prove(mapper, way, site);
        Map names = step_names_in_use(&(Step){cx, (Schedule *)mapper->schedule, .proc = mapper->schedule->proc}, true);
        const Stmt *statements = is_proved ? plan_statements(mapper, &plan, &names) : NULL;
        if (statements) {
            *best = (Best){statements, plan.cost, layer_cycles(plan.cost, 1)};
            return;
        }
        const char *reason = cx->error_reason;
        if (cx_take_refusal(cx))
            (void)REJECT(mapper, NEAR_IN_SIZES, "%s", reason);
    }
}

static void try_pattern(Mapper *mapper, const Pattern *pattern, Best *best)
{
    const Subject *subject = mapper->subject;
    const char *own = kind_of(&pattern->formula, pattern->factor_count),
               *given = kind_of(&subject->formula, subject->factor_count);
    if (own != given) {
        (void)REJECT(mapper, NEAR_NOT, "the layer is %s, and %s is %s", given, pattern->name, own);
        return;
    }
    if (subject->factor_count && mapper->schedule->strict_fp && type_is_float(subject->formula.reduce->type)) {
        (void)REJECT(mapper, NEAR_IN_KIND, "--strict-fp keeps the order of the layer's terms");
        return;
    }
    for (int pads = subject->factors[DATA].padding && pattern->factors[DATA].padding; pads >= 0; pads--) {
        MatchList matches = matches_find(mapper, pattern, pads);
        vec_each (match, matches) {
            /* A smaller part is worth trying only if it lets the terms be taken a few at a time. */
            WayList ways = match == matches.items || match->part == match->total || !best->statements
                               ? ways_find(mapper, match)
                               : (WayList){0};
            vec_each (way, ways)
                if (!cx_should_stop(mapper->cx))
                    try_way(mapper, way, best);
        }
    }
}

static const Proc *with_statements(Context *cx, const Proc *proc, Stages stages, const Stmt *statements)
{
    StmtList parts = {0}, used = {0};
    for (int i = 0; i < stmt_count(proc->body); i++) {
        const Stmt *stage = stmt_at(proc->body, i);
        if (i < stages.first || i >= stages.end || stage->kind == STMT_LET)
            vec_push(cx, &parts, stage);
        if (i + 1 == stages.end)
            vec_push(cx, &parts, statements);
    }
    vec_each (part, parts) {
        bool is_used = (*part)->kind != STMT_LET;
        vec_each (other, parts)
            is_used = is_used || ((*other)->kind != STMT_LET && stmt_uses(*other, (*part)->buffer));
        if (is_used)
            vec_push(cx, &used, *part);
    }
    return proc_with_body(cx, proc, stmt_seq(cx, used));
}

LayerMapping layer_map(const Schedule *schedule, const Stmt *place, const Instr *instr)
{
    Context *cx = schedule->cx;
    Subject subject;
    Stages stages;
    PatternList patterns = {0};
    const char *why_not = patterns_read(cx, instr, NULL, &patterns);
    vec_each (second, schedule->instrs) {
        const Chain *chain = why_not ? NULL : chain_of(cx, instr, *second);
        if (chain)
            patterns_read(cx, instr, chain, &patterns);
    }
    why_not = why_not ? why_not : find_subject(cx, schedule, place, &stages, &subject);
    Mapper mapper = {cx, schedule, &subject, .difference = why_not};
    Best best = {.cycles = INFINITY};
    for (int i = 0; i < patterns.count && !why_not && !cx->failed; i++)
        try_pattern(&mapper, &patterns.items[i], &best);
    if (cx->failed)
        mapper.difference = cx->error_reason;
    if (cx_take_refusal(cx) || cx->failed || !best.statements)
        return (LayerMapping){.difference =
                                  mapper.difference ? mapper.difference : "no lengths of its loops fit the layer",
                              .nearness = mapper.nearness};
    return (LayerMapping){with_statements(cx, schedule->proc, stages, best.statements), best.cost,
                          .nearness = NEAR_IN_ALL};
}
