/* What the rules for a CPU's custom instructions share. They know a stage by its name, which steps leave alone. */
#ifndef TENON_PLAN_UNIT_H
#define TENON_PLAN_UNIT_H

#include "plan/planner.h"

/* After a refusal these find nothing, and do nothing. */
const Stmt *plan_store_named(const Planner *planner, const char *stage);
StmtList plan_loops_around(const Planner *planner, const char *stage, bool of_nest); /* all, or those with no other */
AxisList plan_axes_of_nest(const Planner *planner, const char *stage);

typedef struct Extraction {
    const char *stage;
    int part;
    AxisList loops;
    const char *memory, *type; /* either may be NULL */
} Extraction;
const Expr *plan_part_of(const Planner *planner, Extraction extraction);
const char *plan_extract(Planner *planner, Extraction extraction); /* returns the new stage */

void plan_pad_stage(Planner *planner, const char *stage, int inner_loops);
void plan_unroll_stage(Planner *planner, const char *stage, int64_t budget); /* what is outside its instruction */

bool plan_can_copy_into(const Planner *planner, const char *memory); /* from main memory */
void plan_move_in_unit(Planner *planner, const char *stage); /* a copy or a constant; refused if nothing does it */

/* In bytes: each of the instruction's operands in that memory gets an equal share. */
int64_t plan_room_for(const Planner *planner, const Instr *instr, const char *memory);

/* Puts a part into the operand's memory: for the given loops, and for as many of those further out as fit there. */
void plan_hold_operand(Planner *planner, Extraction extraction, const Instr *instr, const Buffer *operand);

/* elementwise_instrs.c */

/* Gives the largest part of the stage's value that one of the target's instructions computes to that instruction. */
bool plan_use_elementwise_instr(Planner *planner, const char *stage);
void rule_elementwise_instrs(Planner *planner); /* for the whole kernel */

/* True if such an instruction would add the bias of this reduction itself, to sums that are in `memory`. */
bool plan_epilogue_adds_bias(const Planner *planner, const Stmt *store, const char *memory);
bool instr_is_elementwise(const Planner *planner, const Instr *instr);

#endif
