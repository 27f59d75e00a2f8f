/* A kernel being scheduled. A step either keeps the kernel's answer or is refused, which changes nothing. */
#ifndef TENON_SCHEDULE_SCHEDULE_H
#define TENON_SCHEDULE_SCHEDULE_H

#include "base/map.h"
#include "ir/command.h"
#include "ir/stmt.h"
#include "schedule/decision.h"

typedef struct LoopName {
    const char *name;
    const Expr *var;
    const char *replaced_by; /* the step that used the loop up, or NULL */
} LoopName;
typedef Vec(LoopName) LoopNameList;

typedef struct Schedule {
    Context *cx;
    const Proc *proc;
    CommandList trace;       /* the accepted steps; they replay on the original kernel */
    InstrList instrs;        /* what tensorize can name */
    BufferList constants;    /* the inputs that are known when building, for estimates */
    bool strict_fp;          /* floating-point sums keep their order */
    LoopNameList loop_names; /* those that were unambiguous at the start, then results of steps; the last counts */
    ValueList numbers;       /* from `sample_*` steps, with their names as keywords */
    Decisions *decisions;    /* NULL, but when tuning */
} Schedule;

Schedule *schedule_begin(Context *cx, const Proc *proc, InstrList instrs, bool strict_fp);
Schedule *schedule_fork(const Schedule *schedule); /* an independent copy, to try steps on */

/* One of `count` options, which are listed best first. The tuner knows a decision by the function that makes it. */
#define schedule_decide(schedule, count) schedule_decide_among(schedule, NULL, count)
#define schedule_decide_among(schedule, options, count) \
    decisions_make((schedule)->cx, (schedule)->decisions, __func__, options, count)

bool schedule_apply(Schedule *schedule, const Command *step);
bool schedule_apply_all(Schedule *schedule, CommandList steps);

/* One or more steps as `.tn` text: `schedule_applyf(s, "io, ii = split(%s, %d)", name, 6)`. */
bool schedule_applyf(Schedule *schedule, const char *format, ...) PRINTF_LIKE(2);

/* A name by which a step can refer to this loop, or this labelled statement, now. */
const char *schedule_loop_name(Schedule *schedule, const Expr *var);
const char *schedule_stage_name(Schedule *schedule, const Stmt *stage);

/* Its label, or the one that the stores of a sequence share, but for its scalars and its `_init`. NULL if none. */
const char *stage_label(Context *cx, const Stmt *stmt);

/* NULL, with an error that lists the choices, if the name is unknown or ambiguous. */
const Stmt *schedule_find_loop(Schedule *schedule, const char *name);
const Stmt *schedule_find_stage(Schedule *schedule, const char *label);
const Stmt *schedule_find_place(Schedule *schedule, const char *name); /* a loop or a stage */
const Buffer *schedule_find_buffer(Schedule *schedule, const char *name);

#endif
