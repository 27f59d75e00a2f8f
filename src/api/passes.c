/* Listing, printing and timing the passes of the pipeline. */
#include "api/handles.h"

#include "base/file.h"
#include "base/text.h"
#include "run/process.h"

#include <string.h>

typedef struct PassTimer {
    const TnOptions *options;
    double start_seconds;
} PassTimer;

TnStatus tn_list_passes(TnContext *context, const TnPassInfo **passes, int *count)
{
    TnPassInfo *list = cx_array(context->cx, TnPassInfo, pass_count());
    for (int i = 0; i < pass_count(); i++)
        list[i] = (TnPassInfo){pass_info(i).name, pass_info(i).summary, (TnStage)pass_info(i).stage};
    *passes = list;
    *count = pass_count();
    return api_finish(context);
}

TnStatus tn_on_pass(TnOptions *options, TnPassReport *report, void *user)
{
    options->on_pass = report;
    options->on_pass_user = user;
    return TN_OK;
}

static void report_time(void *user, const char *pass)
{
    PassTimer *timer = user;
    timer->options->on_pass(timer->options->on_pass_user, pass, process_clock_seconds() - timer->start_seconds);
    timer->start_seconds = process_clock_seconds();
}

CompileOptions api_timing_passes(const TnOptions *options, CompileOptions compile)
{
    compile.on_pass = options->on_pass ? report_time : NULL;
    compile.on_pass_user = cx_make(options->context->cx, PassTimer, options, process_clock_seconds());
    return compile;
}

TnStatus tn_print_after_pass(const TnOptions *options, const char *path, const char *text, const char *pass,
                             const char **printed)
{
    Context *cx = options->context->cx;
    NameList names = {0};
    for (int i = 0; i < pass_count(); i++)
        vec_push(cx, &names, pass_info(i).name);
    if (!cx->failed && names_find(names, pass) < 0)
        return api_bad_argument(options->context, "unknown pass `%s`; the passes are %s", pass,
                                text_join(cx, names, ", "));
    path = api_copy(cx, path);
    const Source *source = text ? source_from_bytes(cx, path, text, strlen(text)) : NULL;
    CompileOptions compile = api_timing_passes(options, api_compile_options(options));
    if (!cx->failed)
        *printed = compile_print_after(cx, path, source, &compile, names_find(names, pass));
    return api_finish(options->context);
}
