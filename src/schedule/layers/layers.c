/* Reads the layer around a statement, and tries each way to give it to an instruction. Read mapping.h first. */
#include "schedule/layers/mapping.h"

#include "ir/walk.h"
#include "schedule/primitive.h"
#include "schedule/reading/layer.h"

#include <math.h>

bool mapper_note(Mapper *mapper, Nearness nearness, const char *difference)
{
    mapper->difference = difference;
    mapper->nearness = nearness;
    return false;
}

/* The data is the factor that is padded, or else varies, or else does not move with the target's last subscript. */
static int data_merit(const Schedule *schedule, const Subject *subject, const Factor *factor)
{
    const Expr *last = NULL;
    vec_each (axis, subject->formula.axes)
        last = axis->reduces ? last : axis->var;
    int slides = 0;
    for (int i = 0; i < factor->element->count; i++)
        slides |= factor->element->args[i]->kind == EXPR_OP;
    return 8 * (factor->padding != NULL) + 4 * (buffers_find(schedule->constants, factor->element->buffer) < 0) +
           2 * slides + !(last && expr_contains(factor->element, last));
}

static const char *read_factors(const Schedule *schedule, const LayerReading *layer, Subject *subject)
{
    Context *cx = schedule->cx;
    Factor *factors = subject->factors;
    if (!(subject->factor_count = formula_factors(cx, &layer->formula, factors)))
        return "the layer's terms are neither elements nor products of two";
    bool repeats_work = false;
    for (int i = 0; i < subject->factor_count; i++) {
        if (!layer_settle_factor(cx, layer, &factors[i]))
            return "a condition on the layer's terms is more than padding";
        repeats_work |= layer->has_earlier_stages && expr_work(factors[i].value) > 2;
    }
    if (subject->factor_count == 2 &&
        data_merit(schedule, subject, &factors[WEIGHTS]) > data_merit(schedule, subject, &factors[DATA])) {
        Factor data = factors[WEIGHTS];
        factors[WEIGHTS] = factors[DATA];
        factors[DATA] = data;
    }
    if (repeats_work)
        return "a stage that does more than pad would be repeated for each term";
    return factors[WEIGHTS].padding ? "both of the layer's factors are padded" : NULL;
}

static const char *read_subject(const Schedule *schedule, const LayerReading *layer, Subject *subject)
{
    Context *cx = schedule->cx;
    *subject = (Subject){layer->formula, .scope = layer->scope};
    const char *why_not =
        layer->why_not || !layer->formula.reduce ? layer->why_not : read_factors(schedule, layer, subject);
    if (why_not)
        return why_not;
    const Expr *padded = subject->factors[DATA].padding ? subject->factors[DATA].element : NULL;
    const Expr *outside = layer_load_outside(cx, layer, layer->formula.value, padded);
    return outside ? cx_format(cx, "the layer reads %s under a condition", outside->buffer->name) : NULL;
}

static const char *find_subject(const Schedule *schedule, const Stmt *place, LayerReading *layer, Subject *subject)
{
    Context *cx = schedule->cx;
    const char *why_not = "";
    vec_each (reading, layer_readings(cx, schedule->proc, place)) {
        *layer = *reading;
        if (!(why_not = read_subject(schedule, layer, subject)))
            break;
    }
    vec_each (loop, place->kind == STMT_FOR ? stmt_enclosing_loops(cx, schedule->proc->body, place) : (StmtList){0})
        vec_push(cx, &subject->kept, (*loop)->loop.var);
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

LayerMapping layer_map(const Schedule *schedule, const Stmt *place, const Instr *instr)
{
    Context *cx = schedule->cx;
    Subject subject = {0};
    LayerReading layer;
    PatternList patterns = {0};
    const char *why_not = patterns_read(cx, instr, NULL, &patterns);
    vec_each (second, schedule->instrs) {
        const Chain *chain = why_not ? NULL : chain_of(cx, instr, *second);
        if (chain)
            patterns_read(cx, instr, chain, &patterns);
    }
    why_not = why_not ? why_not : find_subject(schedule, place, &layer, &subject);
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
    return (LayerMapping){layer_replace(cx, schedule->proc, &layer, best.statements), best.cost,
                          .nearness = NEAR_IN_ALL};
}
