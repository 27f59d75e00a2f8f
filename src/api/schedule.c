/* Beginning a schedule, looking at it, and compiling it. The primitives are in primitives.c. */
#include "api/handles.h"

#include "base/file.h"
#include "import/source_file.h"
#include "ir/positions.h"
#include "ir/walk.h"
#include "plan/rules.h"
#include "schedule/primitive.h"
#include "syntax/print.h"

#include <string.h>

static Graph *read_lone_kernel(Context *cx, const char *path, const char *text, const CompileOptions *options)
{
    const Source *source = source_from_bytes(cx, path, text, strlen(text));
    Graph *graph = cx->failed ? NULL : compile_source(cx, source, options, STAGE_GRAPH);
    if (graph && !graph->is_lone_kernel)
        cx_fail(cx, "a schedule is for one kernel, but `%s` is a graph; choose a kernel with tn_set_entry",
                graph->name);
    return cx->failed ? NULL : graph;
}

TnStatus tn_schedule_begin(const TnOptions *options, const char *path, const char *text, TnSchedule **schedule)
{
    Context *cx = options->context->cx;
    CompileOptions compile = api_compile_options(options);
    path = api_copy(cx, path);
    const Graph *graph = read_lone_kernel(cx, path, text, &compile);
    if (!graph)
        return api_finish(options->context);

    const Layer *layer = graph->layers.items[0];
    TnSchedule *handle =
        cx_make(cx, TnSchedule, .options = *options, .path = path, .instrs = graph->instrs, .kernel = layer->kernel);
    handle->options.compile = (CompileOptions){.lower = compile.lower}; /* the rest has had its effect */
    InstrList visible = instrs_visible(cx, graph->instrs, compile.lower.target->instrs);
    handle->schedule = schedule_begin(cx, layer->kernel, visible, compile.lower.strict_fp);
    if (schedule_apply_all(handle->schedule, layer->schedule))
        *schedule = handle;
    return api_finish(options->context);
}

TnStatus api_finish_steps(TnSchedule *handle, Schedule *changed)
{
    if (!changed->cx->failed)
        handle->schedule = changed;
    return api_finish(handle->options.context);
}

TnStatus tn_apply_steps(TnSchedule *schedule, const char *steps)
{
    Schedule *fork = schedule_fork(schedule->schedule);
    schedule_applyf(fork, "%s", steps);
    return api_finish_steps(schedule, fork);
}

TnStatus tn_declare_instrs(TnSchedule *schedule, const char *path, const char *text)
{
    Schedule *fork = schedule_fork(schedule->schedule);
    Context *cx = fork->cx;
    SourceFile file = {.source = source_from_bytes(cx, api_copy(cx, path), text, strlen(text))};
    if (cx->failed || !source_file_parse(cx, &file, fork->instrs))
        return api_finish(schedule->options.context);
    if (file.kernels.count || file.graphs.count || file.schedules.count || file.replacements.count)
        cx_fail(cx, "only instructions can be added to a schedule that has begun");
    vec_each (instr, file.instrs)
        if (instrs_find(fork->instrs, (*instr)->meaning->name))
            cx_fail_at(cx, (*instr)->meaning->location, "there is already an instruction `%s`",
                       (*instr)->meaning->name);
    fork->instrs = instrs_visible(cx, file.instrs, fork->instrs);
    InstrList own = instrs_visible(cx, file.instrs, schedule->instrs);
    if (!cx->failed)
        schedule->instrs = own;
    return api_finish_steps(schedule, fork);
}

TnStatus tn_apply_rules(TnSchedule *schedule)
{
    const LowerOptions *options = &schedule->options.compile.lower;
    Schedule *fork = schedule_fork(schedule->schedule);
    if (fork->proc->sizes.count)
        refuse_unbound_sizes(fork->cx, fork->proc);
    else
        rules_apply(fork, options->target, (BufferList){0}, options->threads);
    return api_finish_steps(schedule, fork);
}

const Proc *api_current_kernel(const TnSchedule *handle)
{
    const Schedule *schedule = handle->schedule;
    if (!schedule->trace.count && proc_without_checks(schedule->cx, handle->kernel) != handle->kernel)
        return handle->kernel;
    return proc_with_checks_of(schedule->cx, schedule->proc, handle->kernel);
}

TnStatus tn_print_kernel(const TnSchedule *schedule, const char **text)
{
    *text = print_kernel_loops(schedule->schedule->cx, api_current_kernel(schedule));
    return api_finish(schedule->options.context);
}

static const char *trace_text(const TnSchedule *schedule)
{
    return print_schedule(schedule->schedule->cx, schedule->kernel->name, schedule->schedule->trace);
}

TnStatus tn_print_trace(const TnSchedule *schedule, const char **text)
{
    *text = trace_text(schedule);
    return api_finish(schedule->options.context);
}

TnStatus tn_print_source(const TnSchedule *schedule, const char **text)
{
    Context *cx = schedule->schedule->cx;
    NameList parts = {0};
    vec_each (instr, schedule->instrs)
        vec_push(cx, &parts, print_instr(cx, *instr));
    vec_push(cx, &parts, print_kernel(cx, schedule->kernel));
    vec_push(cx, &parts, trace_text(schedule));
    *text = text_join(cx, parts, "\n");
    return api_finish(schedule->options.context);
}

TnStatus tn_compile_schedule(const TnSchedule *schedule, TnStage stage, TnModel **model)
{
    const char *text;
    TnStatus status = tn_print_source(schedule, &text);
    return status ? status : tn_compile_text(&schedule->options, schedule->path, text, stage, model);
}

const TnLoop *api_loop(const TnSchedule *owner, const Stmt *loop)
{
    return loop ? cx_make(owner->schedule->cx, TnLoop, owner, loop->loop.var) : NULL;
}

TnStatus tn_find_loop(TnSchedule *schedule, const char *name, const TnLoop **loop)
{
    const Stmt *found = schedule_find_loop(schedule->schedule, name);
    if (found)
        *loop = api_loop(schedule, found);
    return api_finish(schedule->options.context);
}

bool tn_name_is_free(const TnSchedule *schedule, const char *name)
{
    Step step = {.cx = schedule->schedule->cx, .schedule = schedule->schedule, .proc = schedule->schedule->proc};
    return strcmp(step_fresh_name(&step, name), name) == 0 || cx_take_error(step.cx);
}

const char *tn_loop_name(const TnLoop *loop)
{
    Schedule *schedule = loop->owner->schedule;
    return stmt_find_loop(schedule->proc->body, loop->var) ? schedule_loop_name(schedule, loop->var) : "";
}

int64_t tn_loop_extent(const TnLoop *loop)
{
    const Schedule *schedule = loop->owner->schedule;
    const Stmt *stmt = stmt_find_loop(schedule->proc->body, loop->var);
    return stmt ? loop_constant_extent(schedule->cx, stmt) : -1;
}
