/* What the rules share. A refused step makes the rest do nothing, and the rule as a whole is then withdrawn. */
#ifndef TENON_PLAN_PLANNER_H
#define TENON_PLAN_PLANNER_H

#include "plan/nest.h"
#include "plan/rules.h"
#include "target/custom.h"

typedef struct Planner {
    Context *cx;
    Schedule *schedule;
    const Target *target;
    BufferList constants;
    int threads;
    ExprList outer_loops; /* that threads will share */
    RemarkList *remarks;  /* they outlive a rule that is withdrawn */
    const char *stage;    /* that remarks are about; NULL for a kernel's only reduction */
} Planner;

/* Returns false if it does not apply. */
typedef bool Rule(Planner *planner, const Nest *nest);
Rule rule_signed_data, rule_groups, rule_narrow_rows, rule_interleaved_taps, rule_lines, rule_offload,
    rule_offload_elementwise, rule_instruction, rule_tile, rule_few_columns, rule_partial_results, rule_unrolled_terms,
    rule_elementwise;

double plan_offload_cycles(const Planner *planner, const Nest *nest); /* estimated; INFINITY if it cannot be done */

/* For the whole kernel. */
bool rule_repair(Planner *planner);
bool rule_short_rows(Planner *planner);
void rule_straight_lines(Planner *planner);

void rule_layers(Planner *planner);
Rule rule_offload_blocks;
bool plan_takes_layers(const Planner *planner, const Instr *instr); /* it is for that rule, and no other */

/* Steps on a trial count only if `plan_keep` finds that none was refused. It remarks on a refusal. */
Planner plan_trial(const Planner *planner);
bool plan_keep(Planner *planner, const Planner *trial, RemarkKind kind, const char *subject);
bool plan_try_mark(Planner *planner, const char *primitive, Axis axis, RemarkKind kind, const char *subject);
void plan_remark(const Planner *planner, RemarkKind kind, const char *subject, const char *why_not);

/* Unrolls the innermost of these loops, and perhaps part of the next, while `budget` copies allow. */
void plan_unroll_inner(Planner *planner, AxisList loops, int64_t budget, bool in_part);

/* Shares one of these loops among the threads, the outermost that divides evenly enough, if `work` repays that. */
void plan_parallel(Planner *planner, AxisList candidates, int64_t work);
double plan_thread_use(const Planner *planner, Axis axis); /* the share of the time that the threads would be busy */
bool plan_is_shared_further_out(Planner *planner, Axis axis);
void plan_group_rows(Planner *planner);
int64_t plan_rows_together(Axis rows, int64_t most, int threads); /* so that no tail is left */
void plan_choose_outer_loops(Planner *planner);
void plan_share_outer_loops(Planner *planner);

/* A decision that the tuner may turn round. */
#define plan_either(planner, usual) ((bool)(usual) != (schedule_decide((planner)->schedule, 2) == 1))

bool plan_is_constant(const Planner *planner, const Buffer *buffer);
bool plan_is_parameter(const Planner *planner, const Buffer *buffer);
bool plan_counts_instructions(const Planner *planner); /* the core does one thing at a time */
int64_t plan_lanes(const Planner *planner, Type type);
bool plan_can_permute(const Planner *planner); /* lanes of 32 bits */

/* steps.c: the steps, on axes and buffers. */

/* `*axis` becomes the outer loop, and the inner one is returned. The suffixes make their names. */
Axis plan_split(Planner *planner, Axis *axis, int64_t factor, const char *outer_suffix, const char *inner_suffix);
Axis plan_fuse(Planner *planner, Axis outer, Axis inner);
void plan_fuse_last_two(Planner *planner, AxisList *axes);
void plan_reorder(Planner *planner, AxisList order);
void plan_mark(Planner *planner, const char *primitive, Axis axis); /* nothing for a loop of one iteration */
void plan_tensorize(Planner *planner, Axis axis, const Instr *instr);

/* A copy of a buffer, for the statement inside the loop `user`. */
typedef struct Copy {
    const Buffer *of;
    const char *suffix; /* of its name */
    Type type;
    Axis user;
    const Expr *at; /* the loop in which it is made; NULL for as far out as it can be */
} Copy;

/* These return the new buffer, or NULL after a refusal. */
const Buffer *plan_pack(Planner *planner, Copy copy, AxisList layout);
const Buffer *plan_cache(Planner *planner, const char *primitive, Copy copy);
const Buffer *plan_decompose(Planner *planner, const Stmt *store, const char *memory); /* of the sums; may be NULL */
const Stmt *plan_store_inside(const Planner *planner, Axis axis); /* the first; NULL after a refusal */

/* A statement that a step made, with the innermost `count` of its loops. After a refusal it is NULL, and they run once.
 */
typedef struct CopyNest {
    const Stmt *store;
    AxisList loops;
} CopyNest;
CopyNest plan_nest_filling(Planner *planner, const Buffer *buffer, int count);  /* the first that writes it */
CopyNest plan_nest_emptying(Planner *planner, const Buffer *buffer, int count); /* the last that reads it */

/* instructions.c */
bool plan_move_by_instr(Planner *planner, Axis axis); /* a copy, or a reduction of plain elements, if one can do it */
void plan_remark_on_instrs(const Planner *planner);   /* that have no remark yet, or that are in the kernel */
bool instr_serves_cpu(const Planner *planner, const Instr *instr); /* it is none of an accelerator's */

#endif
