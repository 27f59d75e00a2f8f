/* What the rules share: steps taken on axes instead of names. A refused step makes the rest do nothing, and the rule
 * as a whole is then withdrawn. */
#ifndef TENON_RULES_PLANNER_H
#define TENON_RULES_PLANNER_H

#include "rules/nest.h"
#include "rules/rules.h"

/* Vector operations that take several times as long as handing a loop to the thread pool. */
enum { LEAST_PARALLEL_WORK = 2000 };

typedef struct Planner {
    Context *cx;
    Schedule *schedule;
    const Target *target;
    BufferList constants;
    int threads;
    ExprList outer_loops;    /* that threads will share */
    const char **why_on_cpu; /* outlives a rule that is withdrawn */
} Planner;

/* Returns false if it does not apply. */
typedef bool Rule(Planner *planner, const Nest *nest);
Rule rule_signed_data, rule_groups, rule_narrow_rows, rule_offload, rule_tile_with_instr, rule_tile,
    rule_tile_unblocked, rule_partial_results, rule_elementwise;

void rule_straight_lines(Planner *planner); /* for the whole kernel */

const char *plan_name(Planner *planner, Axis axis);
const char *plan_names(Planner *planner, AxisList axes);           /* "a, b, c" */
const char *plan_fresh_name(Planner *planner, const char *wanted); /* for a stage or buffer */
Axis plan_loop(Planner *planner, const char *name, Axis like);     /* the loop of this name, as an axis */

/* `*axis` becomes the outer loop, and the inner one is returned. The suffixes make their names. */
Axis plan_split(Planner *planner, Axis *axis, int64_t factor, const char *outer_suffix, const char *inner_suffix);
Axis plan_fuse(Planner *planner, Axis outer, Axis inner);
void plan_reorder(Planner *planner, AxisList order);
void plan_mark(Planner *planner, const char *primitive, Axis axis); /* nothing for a loop of one iteration */

/* Returns false, and withdraws nothing else, if the instruction does not match this loop of the stage. */
bool plan_try_tensorize(Planner *planner, const char *stage, Axis axis, const Instr *instr);

/* Unrolls the innermost of these loops, and perhaps part of the next, while `budget` copies allow. */
void plan_unroll_inner(Planner *planner, AxisList loops, int64_t budget, bool in_part);

/* Shares one of these loops among the threads, the outermost that divides evenly enough, if `work` repays that. */
void plan_parallel(Planner *planner, AxisList candidates, int64_t work);
double plan_thread_use(const Planner *planner, Axis axis); /* the share of the time that the threads would be busy */
void plan_choose_outer_loops(Planner *planner);
void plan_share_outer_loops(Planner *planner);

/* A decision that the tuner may turn round. */
#define plan_either(planner, usual) ((bool)(usual) != (schedule_decide((planner)->schedule, 2) == 1))

/* Without a cache, every instruction counts and memory is scarce. */
bool planner_on_microcontroller(const Planner *planner);
int64_t plan_lanes(const Planner *planner, Type type);
bool plan_can_permute(const Planner *planner); /* lanes of 32 bits */
int64_t axes_iterations(AxisList axes);
void axes_append(Context *cx, AxisList *list, AxisList more);

#endif
