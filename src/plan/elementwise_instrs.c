/* An instruction that computes a function of elements, such as a requantisation, takes that part of any assignment:
 *
 *     y[j] = rescale(acc[j], m[j], 7) + b[j]    =>    t[j] = rescale(acc[j], m[j], seven[j]), as the instruction
 *                                                     y[j] = t[j] + b[j]
 *
 * The comparison of shapes here only finds where to cut. The unifier then proves each call. */
#include "plan/unit.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/matching/match.h"
#include "schedule/matching/operand.h"
#include "schedule/matching/product.h"
#include "schedule/staging/extract.h"

#include <string.h>

enum { MOST_LANES = 64, MOST_PARTS = 200 };

typedef struct Leaf {
    const Expr *operand; /* as the instruction reads it */
    int part;
} Leaf;

typedef struct Cut {
    const Instr *instr;
    StmtList loops; /* the instruction's */
    ExprList parts; /* of the stage's value */
    int part;
    const char *narrow_type; /* of the results, where the part lacks the instruction's last cast and needs none */
    Vec(Leaf) leaves;
    double saving; /* in the CPU's instructions, for each element */
} Cut;
typedef Vec(Cut) CutList;

/* Roughly the instructions that a CPU needs for it. */
static int work_of(const Expr *expr)
{
    if (expr->kind != EXPR_OP)
        return expr->kind == EXPR_CAST ? work_of(expr->args[0]) : 0;
    int work = op_facts[expr->op].precedence != PREC_CALL && expr->op != OP_DIV ? 1
               : expr->op == OP_MIN || expr->op == OP_MAX || expr->op == OP_ABS ? 2
                                                                                : 10;
    for (int i = 0; i < expr->count; i++)
        work += work_of(expr->args[i]);
    return work;
}

/* The value that the instruction stores, or NULL if it is not one assignment of a function of other operands. */
static const Expr *function_of(const Planner *planner, const Instr *instr)
{
    if (instr->is_opaque || expr_is_int(instr->precondition, 0) || instr_is_built_in(instr) ||
        (instr->queue && !instr_is_custom(planner->target, instr)))
        return NULL;
    StmtList stores =
        stmt_find_all(planner->cx, match_meaning(planner->cx, instr, planner->schedule->strict_fp), STMT_STORE);
    const Store *store = stores.count == 1 ? &stores.items[0]->store : NULL;
    return store && !store->updates && !reduction_of(stores.items[0]) && work_of(store->value) &&
                   !expr_reads(store->value, store->target->buffer) && memory_is_cpus(store->target->buffer->memory)
               ? store->value
               : NULL;
}

bool instr_is_elementwise(const Planner *planner, const Instr *instr)
{
    return function_of(planner, instr);
}

static bool reads_unit(const Expr *expr)
{
    bool found = expr->kind == EXPR_LOAD && !memory_is_cpus(expr->buffer->memory);
    for (int i = 0; i < expr->count && !found; i++)
        found = reads_unit(expr->args[i]);
    return found;
}

/* A constant or a scalar, which may be widened. */
static bool is_number(const Expr *expr)
{
    return !expr_reads_tensor(expr) && (expr->kind == EXPR_CAST ? expr->args[0] : expr)->height == 1;
}

/* Which operand goes on, if this only adds a number to it or clamps it; else -1. */
static int adjusted_side(const Expr *expr)
{
    if (!expr_is_op(expr, OP_ADD) && !expr_is_op(expr, OP_SUB) && !expr_is_op(expr, OP_MIN) &&
        !expr_is_op(expr, OP_MAX))
        return -1;
    return is_number(expr->args[1]) ? 0 : is_number(expr->args[0]) ? 1 : -1;
}

static int part_of_operand(Context *cx, const Cut *cut, int part, int position)
{
    const Expr *expr = cut->parts.items[part++];
    for (int i = 0; i < position; i++)
        part += expr_parts(cx, expr->args[i]).count;
    return part;
}

static bool bind(Context *cx, Cut *cut, const Expr *pattern, int part)
{
    const Expr *subject = cut->parts.items[part];
    if (pattern->type != subject->type)
        return false;
    if (pattern->kind == EXPR_LOAD) {
        vec_push(cx, &cut->leaves, (Leaf){pattern, part});
        return !reads_unit(subject) ||
               (subject->kind == EXPR_LOAD && buffer_in(pattern->buffer, subject->buffer->memory));
    }
    if (pattern->kind != EXPR_OP && pattern->kind != EXPR_CAST)
        return pattern == subject;
    int before = cut->leaves.count;
    bool is_alike = pattern->kind == subject->kind && (pattern->kind == EXPR_CAST || pattern->op == subject->op ||
                                                       (pattern->op == OP_RESCALE && subject->op == OP_RESCALE_UP) ||
                                                       (pattern->op == OP_RESCALE_UP && subject->op == OP_RESCALE));
    int orders = pattern->kind == EXPR_OP && op_facts[pattern->op].properties & COMMUTES ? 2 : 1;
    for (int swapped = 0; is_alike && swapped < orders; swapped++) {
        int bound = 0;
        while (bound < pattern->count &&
               bind(cx, cut, pattern->args[bound], part_of_operand(cx, cut, part, bound ^ swapped)))
            bound++;
        if (bound == pattern->count)
            return true;
        cut->leaves.count = before;
    }
    /* Clamps and zero points may be absent, or stand in another order. */
    if (adjusted_side(pattern) < 0)
        return false;
    while (adjusted_side(pattern) >= 0)
        pattern = pattern->args[adjusted_side(pattern)];
    while (adjusted_side(cut->parts.items[part]) >= 0)
        part = part_of_operand(cx, cut, part, adjusted_side(cut->parts.items[part]));
    return bind(cx, cut, pattern, part);
}

static double saving_of(const Planner *planner, const Cut *cut)
{
    Context *cx = planner->cx;
    const Expr *whole = cut->parts.items[cut->part];
    double work = work_of(whole), lanes = 1;
    vec_each (leaf, cut->leaves)
        work -= work_of(cut->parts.items[leaf->part]);
    const Scope *scope = instr_scope(cx, cut->instr);
    vec_each (loop, cut->loops)
        lanes *= (double)int64_min(range_of(cx, scope, (*loop)->loop.end).max, MOST_LANES);
    double cost = cut->instr->cost_cycles ? (double)range_of(cx, scope, cut->instr->cost_cycles).min : 1;
    return work / (double)plan_lanes(planner, TYPE_I32) - (cost > 1 ? cost : 1) / lanes;
}

/* One of its operands is in a memory that nothing but a product fills. */
static bool takes_sums(const Planner *planner, const Cut *cut)
{
    bool found = false;
    vec_each (leaf, cut->leaves)
        found |= !memory_is_cpus(leaf->operand->buffer->memory) &&
                 !plan_can_copy_into(planner, leaf->operand->buffer->memory);
    return found;
}

/* The best first. One that reads the unit leaves nothing of the unit to the rest. */
static CutList find_cuts(const Planner *planner, const Expr *value)
{
    Context *cx = planner->cx;
    CutList cuts = {0};
    vec_each (instr, planner->target->instrs) {
        const Expr *pattern = value->size <= MOST_PARTS ? function_of(planner, *instr) : NULL;
        ExprList parts = pattern ? expr_parts(cx, value) : (ExprList){0};
        for (int part = 0; part < parts.count; part++) {
            Cut cut = {*instr, .parts = parts, .part = part};
            if (pattern->kind == EXPR_CAST && pattern->type != parts.items[part]->type &&
                expr_fits_type(cx, NULL, parts.items[part], pattern->type))
                cut.narrow_type = type_name(pattern->type);
            if (!bind(cx, &cut, cut.narrow_type ? pattern->args[0] : pattern, part) ||
                reads_unit(expr_replace(cx, value, parts.items[part], expr_int(cx, parts.items[part]->type, 1))) ||
                (!reads_unit(value) && takes_sums(planner, &cut)))
                continue;
            cut.loops = match_outer_loops(cx, match_meaning(cx, *instr, planner->schedule->strict_fp));
            cut.saving = saving_of(planner, &cut);
            if (cut.saving <= 0 && !reads_unit(value)) {
                plan_remark(planner, REMARK_INSTRUCTION, (*instr)->meaning->name,
                            "plain code is estimated to be as fast");
                continue;
            }
            vec_push(cx, &cuts, cut);
            for (Cut *at = &vec_last(cuts); at > cuts.items && at[-1].saving < cut.saving; at--) {
                at[0] = at[-1];
                at[-1] = cut;
            }
        }
    }
    return cuts;
}

bool plan_epilogue_adds_bias(const Planner *planner, const Stmt *store, const char *memory)
{
    Context *cx = planner->cx;
    const Expr *reduce = reduction_of(store), *zero = expr_index(cx, 0), *one = expr_index(cx, 1);
    Buffer *sums = buffer_new(cx, "sums", reduce->type, 1, &one);
    sums->memory = memory;
    const Expr *sum = expr_load(cx, sums, &zero), *value = expr_replace(cx, store->store.value, reduce, sum);
    CutList cuts = find_cuts(planner, value);
    for (int i = 0; cuts.count && i < cuts.items[0].leaves.count; i++)
        if (cuts.items[0].parts.items[cuts.items[0].leaves.items[i].part] == sum)
            return expr_is_op(expr_parent(value, sum), OP_ADD);
    return false;
}

/* The innermost of the stage's loops that run more than once: one for each of the instruction's, if it has as many. */
static AxisList lanes_of(const Planner *planner, const char *stage, int count)
{
    AxisList axes = plan_axes_of_nest(planner, stage), lanes = {0};
    vec_each (axis, axes)
        if (axis->extent != 1)
            vec_push(planner->cx, &lanes, *axis);
    count = count < lanes.count ? count : lanes.count;
    return count ? (AxisList){lanes.items + lanes.count - count, count, 0} : (AxisList){0};
}

static void place_leaf(Planner *planner, const char *stage, const Cut *cut, AxisList lanes, const Leaf *leaf,
                       bool copies)
{
    Context *cx = planner->cx;
    const Buffer *operand = leaf->operand->buffer;
    Extraction extraction = {stage, .part = leaf->part - cut->part + (cut->narrow_type != NULL)};
    const Expr *part = plan_part_of(planner, extraction);
    if (!part || !operand->rank)
        return;
    for (int i = 0; i < lanes.count; i++)
        if (expr_contains(leaf->operand, cut->loops.items[cut->loops.count - lanes.count + i]->loop.var))
            vec_push(cx, &extraction.loops, lanes.items[i]);
    if (reads_unit(part))
        return;
    if (!memory_is_cpus(operand->memory)) {
        plan_hold_operand(planner, extraction, cut->instr, operand);
        return;
    }
    int64_t stride = 1;
    if (part->kind != EXPR_LOAD || copies ||
        (extraction.loops.count && (!linear_stride(cx, simplify_expr(cx, NULL, expr_flat_position(cx, part)),
                                                   vec_last(extraction.loops).var, &stride) ||
                                    stride != 1)))
        plan_extract(planner, extraction);
}

/* Each way makes more copies than the one before: of the results, and then of the operands too. */
typedef enum Way { IN_PLACE, THROUGH_RESULTS, THROUGH_ALL, WAY_COUNT } Way;

static int64_t least_extent(Context *cx, const Cut *cut, int loop)
{
    return range_of(cx, instr_scope(cx, cut->instr), cut->loops.items[loop]->loop.end).min;
}

/* Returns the stage that computes the cut and nothing more. */
static const char *cut_out(Planner *planner, const char *stage, const Cut *cut)
{
    Context *cx = planner->cx;
    AxisList all = lanes_of(planner, stage, INT32_MAX), lanes = lanes_of(planner, stage, cut->loops.count);
    Extraction extraction = {stage, cut->part, lanes, .type = cut->narrow_type};
    if (reads_unit(cut->parts.items[0])) { /* the whole tile, so that the rest can stay a loop */
        extraction.loops = plan_axes_of_nest(planner, stage);
        return plan_extract(planner, extraction);
    }
    if (cut->loops.count != 1 || !lanes.count)
        return plan_extract(planner, extraction);
    if (lanes.items[0].extent > MOST_LANES &&
        stmt_is_unmarked_loop(stmt_find_loop(planner->schedule->proc->body, lanes.items[0].var))) {
        lanes.items[0] = plan_split(planner, lanes.items, MOST_LANES, "run", "lane");
        return plan_extract(planner, extraction);
    }
    /* Short loops, such as those of a tile, fill the lanes together. */
    int count = 1;
    for (int64_t results = lanes.items[0].extent; count < all.count && results % least_extent(cx, cut, 0) &&
                                                  (results *= all.items[all.count - 1 - count].extent) <= MOST_LANES;)
        count++;
    extraction.loops = lanes_of(planner, stage, count);
    stage = plan_extract(planner, extraction);
    for (lanes = lanes_of(planner, stage, count); lanes.count > 1;)
        plan_fuse_last_two(planner, &lanes);
    return stage;
}

static void apply_cut(Planner *planner, const char *stage, const Cut *cut, Way way)
{
    Context *cx = planner->cx;
    bool is_in_unit = reads_unit(cut->parts.items[0]);
    stage = way == IN_PLACE ? stage : cut_out(planner, stage, cut);
    if (is_in_unit && cut->loops.count) /* the CPU could not do a remainder */
        plan_pad_stage(planner, stage, least_extent(cx, cut, 0) <= 1 ? 1 : cut->loops.count);
    AxisList lanes = lanes_of(planner, stage, cut->loops.count);
    for (int part = cut->parts.count - 1; part >= 0; part--) /* later parts first, so that the numbers stay */
        vec_each (leaf, cut->leaves)
            if (leaf->part == part)
                place_leaf(planner, stage, cut, lanes, leaf, way == THROUGH_ALL);
    if (lanes.count)
        plan_tensorize(planner, lanes.items[0], cut->instr);
    else
        schedule_call(planner->schedule, NULL, "tensorize", argument_word(stage),
                      argument_word(cut->instr->meaning->name));
    if (!cx->failed && (is_in_unit || way != IN_PLACE))
        plan_unroll_stage(planner, stage, is_in_unit ? INT64_MAX : MOST_LANES / 4);
}

static bool try_cut(Planner *planner, const char *stage, Cut cut, Way way)
{
    Planner trial = plan_trial(planner);
    apply_cut(&trial, stage, &cut, way);
    if (plan_keep(planner, &trial, REMARK_INSTRUCTION, cut.instr->meaning->name))
        return true;
    if (cut.loops.count < 2 || planner->cx->failed || least_extent(planner->cx, &cut, 0) > 1)
        return false;
    cut.loops = (StmtList){cut.loops.items + 1, cut.loops.count - 1, 0};
    return try_cut(planner, stage, cut, way);
}

static bool use_best_cut(Planner *planner, const char *stage)
{
    const Stmt *store = plan_store_named(planner, stage);
    CutList cuts = store && !reduction_of(store) ? find_cuts(planner, store->store.value) : (CutList){0};
    vec_each (cut, cuts)
        for (Way way = cut->part || cut->narrow_type || store->store.updates ? THROUGH_RESULTS : IN_PLACE;
             way < WAY_COUNT; way++)
            if (try_cut(planner, stage, *cut, way))
                return true;
    return false;
}

static bool is_left_to_cpu(const Planner *planner, const char *stage)
{
    const Stmt *store = plan_store_named(planner, stage);
    vec_each (loop, plan_loops_around(planner, stage, false))
        if ((*loop)->loop.instr)
            return false;
    ExprList loads = {0};
    if (store)
        expr_collect(planner->cx, store->store.value, EXPR_LOAD, &loads);
    vec_each (load, loads)
        if (!plan_is_constant(planner, (*load)->buffer))
            return true;
    return false;
}

bool plan_use_elementwise_instr(Planner *planner, const char *stage)
{
    bool is_used = false;
    while (is_left_to_cpu(planner, stage) && use_best_cut(planner, stage))
        is_used = true;
    return is_used;
}

static bool use_in_epilogue(Planner *planner, const Stmt *store, const char *stage)
{
    Context *cx = planner->cx;
    if (!find_cuts(planner, store->store.value).count)
        return false;
    Planner trial = plan_trial(planner);
    const Buffer *sums = plan_decompose(&trial, store, NULL);
    const Stmt *epilogue = plan_nest_emptying(&trial, sums, 0).store;
    bool is_used = epilogue && plan_use_elementwise_instr(&trial, schedule_stage_name(trial.schedule, epilogue));
    return (is_used || cx->failed) &&
           plan_keep(planner, &trial, REMARK_FORM, cx_format(cx, "an instruction in %s", stage));
}

void rule_elementwise_instrs(Planner *planner)
{
    Context *cx = planner->cx;
    bool has_any = false;
    vec_each (instr, planner->target->instrs)
        has_any |= instr_is_elementwise(planner, *instr);
    NameList seen = {0};
    for (bool has_changed = has_any; has_changed && !cx->failed;) {
        StmtList stores = stmt_find_all(cx, planner->schedule->proc->body, STMT_STORE);
        has_changed = false;
        for (int i = 0; i < stores.count && !has_changed; i++) {
            const char *stage = schedule_stage_name(planner->schedule, stores.items[i]);
            if (names_find(seen, stage) >= 0 || reads_unit(stores.items[i]->store.value) ||
                !is_left_to_cpu(planner, stage))
                continue;
            vec_push(cx, &seen, stage);
            has_changed = reduction_of(stores.items[i]) ? use_in_epilogue(planner, stores.items[i], stage)
                                                        : plan_use_elementwise_instr(planner, stage);
        }
    }
}
