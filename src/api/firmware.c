#include "api/handles.h"

#include "emit/model_parts.h"

#include <string.h>

TnStatus tn_set_project(TnOptions *options, TnProject project)
{
    if ((unsigned)project > TN_PROJECT_ARDUINO)
        return api_bad_argument(options->context, "there is no kind of project %d", (int)project);
    options->project = project;
    return TN_OK;
}

static TnStatus set_section(TnOptions *options, const char **own, const char *other, const char *section)
{
    static const char characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$";
    if (!*section || section[strspn(section, characters)])
        return api_bad_argument(options->context,
                                "`%s` cannot be a section's name; use letters, digits, `_`, `.` and `$`", section);
    if (other && strcmp(other, section) == 0)
        return api_bad_argument(options->context,
                                "the constants and the workspace cannot share the section %s, as only one is writable",
                                section);
    *own = api_copy(options->context->cx, section);
    return api_finish(options->context);
}

TnStatus tn_set_constant_section(TnOptions *options, const char *section)
{
    return set_section(options, &options->firmware.constant_section, options->firmware.workspace_section, section);
}

TnStatus tn_set_workspace_section(TnOptions *options, const char *section)
{
    return set_section(options, &options->firmware.workspace_section, options->firmware.constant_section, section);
}

/* Its macros are in upper case, so case tells no two apart. */
static bool has_pool(Context *cx, PoolList pools, const char *name)
{
    vec_each (pool, pools)
        if (strcmp(model_name_in_case(cx, pool->name, true), model_name_in_case(cx, name, true)) == 0)
            return true;
    return false;
}

static TnStatus add_pool(TnOptions *options, PoolList *pools, const char *name, int64_t limit_bytes)
{
    TnContext *context = options->context;
    Context *cx = context->cx;
    if (strcmp(emit_model_name(cx, name), name) != 0)
        return api_bad_argument(context, "`%s` cannot be a pool's name in C; use letters, digits and `_`", name);
    if (has_pool(cx, options->compile.pools, name) || has_pool(cx, options->firmware.constant_pools, name))
        return api_bad_argument(context, "the pool `%s` is given twice", name);
    if (limit_bytes < 0)
        return api_bad_argument(context, "the pool `%s` cannot have %lld bytes", name, (long long)limit_bytes);
    if (pools->count && vec_last(*pools).limit_bytes == INT64_MAX)
        return api_bad_argument(context,
                                "the pool `%s` has no limit, so it would leave nothing for `%s`; give it a size",
                                vec_last(*pools).name, name);
    vec_push(cx, pools, (Pool){api_copy(cx, name), .limit_bytes = limit_bytes ? limit_bytes : INT64_MAX});
    return api_finish(context);
}

TnStatus tn_add_pool(TnOptions *options, const char *name, int64_t limit_bytes)
{
    return add_pool(options, &options->compile.pools, name, limit_bytes);
}

TnStatus tn_add_constant_pool(TnOptions *options, const char *name, int64_t limit_bytes)
{
    return add_pool(options, &options->firmware.constant_pools, name, limit_bytes);
}

TnStatus tn_set_tvm_option(TnOptions *options, const char *key, const char *value)
{
    Context *cx = options->context->cx;
    TvmOptions tvm = options->firmware.tvm;
    if (!tvm_set_option(cx, &tvm, key, value))
        return api_bad_argument(options->context, "%s", cx_take_error(cx));
    options->firmware.tvm = tvm;
    return TN_OK;
}
