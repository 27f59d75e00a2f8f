/* The order of lowering. */
#include "lower/passes.h"

#include "device/passes.h"
#include "ir/reduction.h"
#include "ir/verify.h"
#include "ir/walk.h"

static const Stmt *find_unmarked_reduction(Context *cx, const Proc *proc, const Stmt **at)
{
    StmtList stores = {0};
    stmt_collect(cx, proc->body, STMT_STORE, &stores);
    vec_each (store, stores) {
        if (!reduction_of(*store))
            continue;
        *at = reduction_outermost_loop(cx, proc->body, *store);
        bool marked = (*at)->loop.instr && stmt_find(*at, STMT_STORE) == *store;
        StmtList outer = stmt_enclosing_loops(cx, proc->body, *at);
        vec_each (loop, outer)
            marked |= (*loop)->loop.instr != NULL;
        if (!marked)
            return *store;
    }
    return NULL;
}

/* A reduction that lies wholly inside a tensorized loop stays whole, for its instruction to match. */
const Proc *lower_reductions(Context *cx, const Proc *proc, const LowerOptions *options)
{
    const Stmt *store, *at = NULL;
    while (!cx->failed && (store = find_unmarked_reduction(cx, proc, &at)))
        proc = reduction_take_apart(cx, proc, store, at, ACCUMULATE_IN_BEST, options->strict_fp);
    return proc;
}

const Proc *lower_kernel(Context *cx, const Proc *proc, const LowerOptions *options)
{
    static const struct {
        LowerPass *run;
        DevicePass *for_device;
    } passes[] = {
        {.for_device = device_forget_controls},
        {.run = lower_reductions},
        {.run = lower_skipped_terms},
        {.run = lower_loops},
        {.for_device = device_select},
        {.for_device = device_stage},
        {.run = lower_dead_buffers},
        {.run = lower_registers},
        {.run = lower_dead_buffers},
        {.run = lower_memory},
        {.for_device = device_order},
        {.for_device = device_configure},
        {.for_device = device_bracket},
    };
    if (proc->sizes.count) {
        const char *size = proc->sizes.items[0]->name;
        cx_fail_at(cx, proc->location, "the size %s of %s has no value; give it one with --dim %s=...", size,
                   proc->name, size);
    }
    Location blame = cx->blame;
    cx->blame = proc->location;
    for (int i = 0; i < COUNT_OF(passes) && !cx->failed; i++)
        proc = passes[i].run ? passes[i].run(cx, proc, options) : passes[i].for_device(cx, proc, options->target);
    verify_proc(cx, proc);
    cx->blame = blame;
    return cx->failed ? NULL : proc;
}
