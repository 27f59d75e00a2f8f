#include "api/handles.h"

#include "base/text.h"

const char *tn_version(void)
{
    return TENON_VERSION;
}

TnContext *tn_context_create(void)
{
    Context *cx = cx_create();
    if (!cx)
        return NULL;
    TnContext *context = cx_make(cx, TnContext, .cx = cx, .error = "");
    if (!cx->failed)
        return context;
    cx_destroy(cx);
    return NULL;
}

void tn_context_destroy(TnContext *context)
{
    if (context)
        cx_destroy(context->cx);
}

const char *tn_error(const TnContext *context)
{
    return context->error;
}

void tn_on_warning(TnContext *context, TnReport *report, void *user)
{
    context->cx->warn = report;
    context->cx->warn_user = user;
}

void tn_interrupt(TnContext *context)
{
    context->cx->interrupted = true;
}

void tn_clear_interrupt(TnContext *context)
{
    context->cx->interrupted = false;
}

const char *tn_suggest(TnContext *context, const char *word, const char *const *choices, int count)
{
    const char *ending = text_suggest(context->cx, word, (NameList){.items = (const char **)choices, .count = count});
    return cx_take_error(context->cx) ? "" : ending;
}

TnStatus api_finish(TnContext *context)
{
    const char *error = cx_take_error(context->cx);
    TnStatus status = context->cx->error_kind == ERROR_BAD_ARGUMENT ? TN_BAD_ARGUMENT : TN_FAILED;
    context->cx->error_kind = ERROR_REFUSAL;
    context->cx->blame = (Location){0};
    if (!error)
        return TN_OK;
    bool interrupted = atomic_exchange(&context->cx->interrupted, false);
    context->error = interrupted ? "interrupted" : error;
    return interrupted ? TN_INTERRUPTED : status;
}

TnStatus api_bad_argument(TnContext *context, const char *format, ...)
{
    Text message = {.cx = context->cx};
    text_add_arguments(&message, format);
    cx_fail_as(context->cx, ERROR_BAD_ARGUMENT, "%s", text_string(&message));
    return api_finish(context);
}

const char *api_copy(Context *cx, const char *string)
{
    return cx_format(cx, "%s", string);
}
