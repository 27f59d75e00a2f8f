/* Measuring a model on every combination of values of its target's parameters. */
#include "api/handles.h"

#include "base/text.h"
#include "report/sweep.h"
#include "run/publish.h"

#include <string.h>

enum { MOST_DESIGNS = 4096 };

static int64_t count_designs(Context *cx, const Target *target, const TnSweep *sweep)
{
    NameList seen = {0};
    int64_t count = 1;
    if (sweep->parameter_count < 1)
        cx_fail_as(cx, ERROR_BAD_ARGUMENT, "a sweep needs values for a parameter; the target %s has %s", target->name,
                   target->settable.count ? text_join(cx, target->settable, ", ") : "none");
    for (const TnParameter *each = sweep->parameters; each < sweep->parameters + sweep->parameter_count && !cx->failed;
         each++) {
        if (!target_check_settable(cx, target, each->name))
            cx->error_kind = ERROR_BAD_ARGUMENT;
        else if (names_find(seen, each->name) >= 0 || each->count < 1)
            cx_fail_as(cx, ERROR_BAD_ARGUMENT, "the parameter %s %s", each->name,
                       each->count < 1 ? "has no values" : "is given twice");
        else if ((count *= each->count) > MOST_DESIGNS)
            cx_fail_as(cx, ERROR_BAD_ARGUMENT, "a sweep has at most %d designs", MOST_DESIGNS);
        vec_push(cx, &seen, each->name);
    }
    return cx->failed ? 0 : count;
}

/* The last parameter changes fastest. */
static TnDesign name_design(Context *cx, const Target *target, const TnSweep *sweep, int64_t number)
{
    int64_t *values = cx_array(cx, int64_t, sweep->parameter_count);
    NameList parts = {0};
    for (int i = sweep->parameter_count; i-- > 0; number /= sweep->parameters[i].count)
        values[i] = sweep->parameters[i].values[number % sweep->parameters[i].count];
    for (int i = 0; i < sweep->parameter_count; i++)
        vec_push(cx, &parts, cx_format(cx, "%s=%lld", sweep->parameters[i].name, (long long)values[i]));
    const char *name = text_join(cx, parts, ",");
    return (TnDesign){.name = name, .target = cx_format(cx, "%s:%s", target->origin, name), .values = values};
}

/* In a context of its own, so that a long sweep takes no more memory than its largest design. */
static CauseList measure_design(const TnModel *base, const TnSweep *sweep, TnDesign *design)
{
    Context *cx = base->context->cx, *child = cx_create_child(cx);
    CauseList causes = {0};
    if (!child) {
        cx_fail_as(cx, ERROR_NO_MEMORY, "out of memory");
        return causes;
    }
    TnContext context = {child, NULL};
    TnModel model = *base;
    model.context = &context;
    model.stage = TN_STAGE_LOWERED;
    model.program = NULL;
    model.build.lower.target = model.compile.lower.target = target_load(child, design->target);
    model.graph = api_compile(&model, &model.compile);
    const TnTensor *const *inputs = sweep->inputs;
    Cases cases;
    Timing timing;
    if (!inputs && !child->failed)
        inputs = api_random_inputs(&model, sweep->cases ? sweep->cases : 1, sweep->seed);
    if (!child->failed && api_prepare_to_measure(&model, inputs, model.graph->inputs.count, sweep->seconds, &cases) &&
        program_time(model.program, &cases, sweep->seconds, &timing))
        causes = design_describe(cx, model.program, &timing, design);
    if (child->failed && child->error_kind != ERROR_REFUSAL)
        cx_fail_as(cx, child->error_kind, "%s", child->error);
    else if (child->failed)
        design->refusal = cx_format(cx, "%.*s", (int)strcspn(child->error_reason, "\n"), child->error_reason);
    cx_destroy(child);
    return causes;
}

TnStatus tn_model_sweep(TnModel *model, const TnSweep *sweep, const TnDesign **designs, int *design_count)
{
    Context *cx = model->context->cx;
    const Target *target = model->compile.lower.target;
    if (sweep->inputs && sweep->input_count != model->graph->inputs.count)
        return api_bad_argument(model->context, "the model has %d inputs, but got %d", model->graph->inputs.count,
                                sweep->input_count);
    int count = (int)count_designs(cx, target, sweep);
    if (sweep->page_path)
        text_check_may_publish(cx, sweep->page_path);
    TnDesign *list = cx_array(cx, TnDesign, count);
    CauseList *causes = cx_array(cx, CauseList, count);
    for (int i = 0; i < count && !cx_should_stop(cx); i++) {
        list[i] = name_design(cx, target, sweep, i);
        if (sweep->report && !cx->failed)
            sweep->report(sweep->user, cx_format(cx, "design %d of %d: %s", i + 1, count, list[i].name));
        causes[i] = measure_design(model, sweep, &list[i]);
    }
    const char *title = cx_format(cx, "%s on %s", model->build.name, target->name);
    const char *page = sweep->page_path && !cx_should_stop(cx) ? sweep_page(cx, title, list, causes, count) : NULL;
    if (page)
        text_publish(cx, sweep->page_path, page, CHECKSUM_HTML);
    if (!cx_should_stop(cx)) {
        *designs = list;
        *design_count = count;
    }
    return api_finish(model->context);
}
