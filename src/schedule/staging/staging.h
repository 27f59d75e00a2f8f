/* The primitives that move data and stages, and what they share. staging.c lists their parameters. */
#ifndef TENON_SCHEDULE_STAGING_H
#define TENON_SCHEDULE_STAGING_H

#include "schedule/loops/loops.h"
#include "schedule/regions/region.h"

const Proc *apply_cache_read(Step *step);
const Proc *apply_cache_write(Step *step);
const Proc *apply_pack(Step *step);
const Proc *apply_reindex(Step *step);
const Proc *apply_pad(Step *step);
const Proc *apply_pad_einsum(Step *step);
const Proc *apply_remap(Step *step);
const Proc *apply_pipeline(Step *step);
const Proc *apply_compute_at(Step *step);
const Proc *apply_reverse_compute_at(Step *step);
const Proc *apply_inline(Step *step);
const Proc *apply_reverse_inline(Step *step);
const Proc *apply_rfactor(Step *step);
const Proc *apply_make_unsigned(Step *step);
const Proc *apply_set_scope(Step *step);
const Proc *apply_storage_align(Step *step);
const Proc *apply_transform_layout(Step *step);
const Proc *apply_rolling_buffer(Step *step);
const Proc *apply_double_buffer(Step *step);
const Proc *apply_prefetch(Step *step);

/* What one primitive does for another. */
typedef struct Packing {
    UseList uses; /* of one load, as seen from the top of the kernel */
    StmtList loops;
    const Stmt *at; /* NULL: as far out as can be */
    const char *name, *memory;
    Type type;
} Packing;
const Proc *pack_uses(Step *step, const Packing *packing);
const Proc *compute_buffer_at(Step *step, const Buffer **buffer, const Stmt *loop);   /* sets `buffer` to the new one */
const Proc *lay_out_by(Step *step, const Buffer *buffer, ExprList from, ExprList to); /* transform_layout of a local */
const Proc *rfactor_choice(Step *step);
int rfactor_dimension(const Step *step, int others, int usual); /* the place of the factored loop among the others */

/* Moves the buffer's `let` into the loop, and shrinks it. NULL unless each iteration reads only what it has written. */
const Proc *privatise(Context *cx, const Proc *proc, const Buffer *buffer, const Stmt *loop);

/* What reverse_compute_at does where the consumer does not read the buffer tile by tile. */
const Proc *follow_producer(Step *step, const Stmt *home, const Stmt *consumer, const Stmt *loop, const Buffer *buffer);

Span span_of_uses(const Stmt *sequence, UseList uses);

const Stmt *home_of(Context *cx, const Proc *proc, const Buffer *buffer); /* the sequence with its `let`, or NULL */
const Stmt *stmt_remove(Context *cx, const Stmt *root, const Stmt *part); /* with the loops and guards left empty */

ExprList guards_around(Context *cx, const Stmt *root, const Stmt *part); /* as conjuncts, outermost first */

/* The buffers that `root` reads or writes and does not itself declare. */
BufferList inputs_of(Context *cx, const Stmt *root);
BufferList outputs_of(Context *cx, const Stmt *root);
const Buffer *first_written(const Stmt *root, BufferList buffers, const Buffer *except); /* NULL if none is */
const Buffer *first_read(const Expr *expr, BufferList buffers);                          /* likewise */

UseList uses_in_stage(Step *step, UseList uses, const char *label); /* all of them if `label` is NULL */
UseList uses_that_write(Context *cx, UseList uses);
UseList uses_that_only_read(Context *cx, UseList uses);

/* `proc`, which may be NULL, marked as reading elements that may not have been written. */
const Proc *proc_speculating(Context *cx, const Proc *proc);
bool is_input(const Proc *proc, const Buffer *buffer);

/* These refuse the step, and return NULL or false, if the answer is no. */
const Buffer *require_stage_output(Step *step, const Arg *stage);
const Stmt *require_local(Step *step, const Buffer *buffer, const char *advice); /* gives its home */
bool require_own_loops(Step *step, const Arg *stage, int count, Nest *nest);     /* its innermost ones, unmarked */
/* The way into a buffer with `count` copies of this one, which successive values of `index` use in turn. */
bool require_slots(Step *step, const Buffer *buffer, const Expr *index, int64_t count, Relocation *relocation);
bool require_no_calls(Step *step, UseList uses);
bool require_wider_type(Step *step, const Arg *arg, const Buffer *buffer, Type *type);

/* Moves `consumer` from its place in `home` back to where `producer` is: may it pass all but `source`? */
bool require_free_passage(Step *step, const Stmt *home, int producer, int consumer, const Stmt *source);
/* `home` without the statement at `consumer`, with `merged` at `producer`, and the `let`s between them moved ahead. */
const Stmt *merge_into_producer(Context *cx, const Stmt *home, int producer, int consumer, const Stmt *merged);

#endif
