#include "api/handles.h"

#include "base/file.h"
#include "base/text.h"
#include "run/process.h"
#include "run/runner.h"

#include <string.h>
#include <unistd.h>

enum { MOST_THREADS = 1024 };

TnStatus tn_list_targets(TnContext *context, const TnTargetInfo **targets, int *count)
{
    Context *cx = context->cx;
    NameList names = target_builtin_names(cx);
    TnTargetInfo *list = cx_array(cx, TnTargetInfo, names.count);
    for (int i = 0; i < names.count; i++) {
        const Target *target = target_load(cx, names.items[i]);
        if (!target)
            return api_finish(context);
        bool is_alias = strcmp(target->name, names.items[i]) != 0;
        const char *summary = is_alias ? cx_format(cx, "This machine: %s", target->name) : target->summary;
        list[i] = (TnTargetInfo){names.items[i], summary ? summary : "", runner_missing_on_host(cx, target)};
    }
    *targets = list;
    *count = names.count;
    return api_finish(context);
}

TnOptions *tn_options_create(TnContext *context)
{
    return cx_make(context->cx, TnOptions, .context = context, .reads_before = context->cx->paths_read,
                   .compile.lower.threads = 1);
}

CompileOptions api_compile_options(const TnOptions *options)
{
    /* Lists only grow, so sharing their items is safe. */
    CompileOptions copy = options->compile;
    if (!copy.lower.target)
        copy.lower.target = target_load(options->context->cx, "host");
    int64_t alignment_bytes = options->firmware.tvm.workspace_alignment_bytes;
    if (copy.lower.target && alignment_bytes > copy.lower.target->alignment_bytes) {
        Target *aligned = cx_copy(options->context->cx, copy.lower.target, sizeof(Target));
        aligned->alignment_bytes = alignment_bytes;
        copy.lower.target = aligned;
    }
    return copy;
}

static TnStatus set_tvm_target(TnOptions *options, const char *text)
{
    Context *cx = options->context->cx;
    TvmOptions tvm = options->firmware.tvm;
    const Target *target = tvm_read_target_string(cx, api_copy(cx, text), &tvm);
    TvmOptions settled = tvm;
    if (!target || !tvm_settle_options(cx, &settled))
        return api_bad_argument(options->context, "in the target \"%s\": %s", text, cx_take_error(cx));
    options->compile.lower.target = target;
    options->firmware.tvm = tvm;
    return TN_OK;
}

TnStatus tn_set_target(TnOptions *options, const char *name_or_path)
{
    Context *cx = options->context->cx;
    if (tvm_is_target_string(name_or_path) && access(name_or_path, F_OK) != 0)
        return set_tvm_target(options, name_or_path);
    NameList names = target_builtin_names(cx);
    if (names_find(names, name_or_path) < 0 && !strpbrk(name_or_path, "/.:") && access(name_or_path, F_OK) != 0)
        return api_bad_argument(options->context, "unknown target `%s`%s", name_or_path,
                                text_suggest(cx, name_or_path, names));
    const Target *target = target_load(cx, api_copy(cx, name_or_path));
    if (target)
        options->compile.lower.target = target;
    return api_finish(options->context);
}

TnStatus tn_set_name(TnOptions *options, const char *c_name)
{
    Context *cx = options->context->cx;
    const char *valid = emit_model_name(cx, c_name);
    if (strcmp(valid, c_name) != 0)
        return api_bad_argument(options->context, "`%s` cannot be a model's name in C; did you mean `%s`?", c_name,
                                valid);
    options->name = api_copy(cx, c_name);
    return api_finish(options->context);
}

TnStatus tn_set_threads(TnOptions *options, int64_t threads)
{
    if (threads < 1 || threads > MOST_THREADS)
        return api_bad_argument(options->context, "the number of threads must be from 1 to %d, not %lld", MOST_THREADS,
                                (long long)threads);
    options->compile.lower.threads = (int)threads;
    return TN_OK;
}

TnStatus tn_set_entry(TnOptions *options, const char *name)
{
    options->compile.entry = api_copy(options->context->cx, name);
    return api_finish(options->context);
}

TnStatus tn_set_lstm(TnOptions *options, const char *arithmetic)
{
    if (!text_has_word("litert micro", arithmetic))
        return api_bad_argument(options->context, "an LSTM's arithmetic is `litert` or `micro`, not `%s`", arithmetic);
    options->compile.has_micro_lstm = !strcmp(arithmetic, "micro");
    return TN_OK;
}

TnStatus tn_set_weights(TnOptions *options, const char *type)
{
    int bits = !strcmp(type, "f16") ? 16 : !strcmp(type, "int8") ? 8 : !strcmp(type, "int4") ? 4 : 0;
    if (!bits)
        return api_bad_argument(options->context, "weights are stored as `f16`, `int8` or `int4`, not `%s`", type);
    options->compile.weight_bits = bits;
    return TN_OK;
}

TnStatus tn_set_requantize(TnOptions *options, const char *requantize)
{
    if (strcmp(requantize, "exact") != 0 && strcmp(requantize, "native") != 0)
        return api_bad_argument(options->context, "requantisation is `exact` or `native`, not `%s`", requantize);
    options->compile.requantizes_natively = strcmp(requantize, "native") == 0;
    return TN_OK;
}

TnStatus tn_set_strict_fp(TnOptions *options, bool strict_fp)
{
    options->compile.lower.strict_fp = strict_fp;
    return TN_OK;
}

TnStatus tn_set_build_only(TnOptions *options, bool build_only)
{
    options->compile.drops_unpacked = build_only;
    return TN_OK;
}

TnStatus tn_set_io_in_workspace(TnOptions *options, bool io_in_workspace)
{
    options->compile.io_in_workspace = io_in_workspace;
    return TN_OK;
}

TnStatus tn_set_workspace_limit(TnOptions *options, int64_t bytes)
{
    if (bytes < 0)
        return api_bad_argument(options->context, "the workspace limit must be at least 0 bytes, not %lld",
                                (long long)bytes);
    options->compile.has_workspace_limit = true;
    options->compile.workspace_limit_bytes = bytes;
    return TN_OK;
}

static TnStatus add_dimension(TnOptions *options, const char *name, Dimension added)
{
    Context *cx = options->context->cx;
    added.name = api_copy(cx, name);
    vec_each (dimension, options->compile.dimensions)
        if (strcmp(dimension->name, name) == 0)
            return api_bad_argument(options->context, "the size `%s` is given twice", name);
    vec_push(cx, &options->compile.dimensions, added);
    return api_finish(options->context);
}

TnStatus tn_bind_dim(TnOptions *options, const char *name, int64_t size)
{
    if (size < 0)
        return api_bad_argument(options->context, "the size `%s` must be at least 0, not %lld", name, (long long)size);
    return add_dimension(options, name, (Dimension){.size = size});
}

TnStatus tn_open_dim(TnOptions *options, const char *name, int64_t least, int64_t most)
{
    if (least < 0 || least > most || most < 1 || most > INT32_MAX)
        return api_bad_argument(
            options->context,
            "the range of `%s` must rise from 0 or more, to between 1 and 2^31 - 1, but it is %lld..%lld", name,
            (long long)least, (long long)most);
    return add_dimension(options, name, (Dimension){.size = most, .is_open = true, .least = least});
}

TnStatus tn_fix_input(TnOptions *options, const char *name, const char *path)
{
    Context *cx = options->context->cx;
    vec_each (fixed, options->compile.fixed_inputs)
        if (strcmp(fixed->name, name) == 0)
            return api_bad_argument(options->context, "the constant `%s` is given twice", name);
    vec_push(cx, &options->compile.fixed_inputs, (FixedInput){api_copy(cx, name), api_copy(cx, path)});
    return api_finish(options->context);
}

TnStatus tn_add_state(TnOptions *options, const char *output, const char *input)
{
    Context *cx = options->context->cx;
    if (!strchr(output, '*') != !strchr(input, '*') || strchr(output, '*') != strrchr(output, '*') ||
        strchr(input, '*') != strrchr(input, '*'))
        return api_bad_argument(options->context, "the state `%s=%s` must have one `*` on each side, or none", output,
                                input);
    vec_push(cx, &options->compile.feedbacks, (Feedback){api_copy(cx, output), api_copy(cx, input)});
    return api_finish(options->context);
}

static TnStatus add_path(TnOptions *options, NameList *paths, const char *path)
{
    Context *cx = options->context->cx;
    if (names_find(*paths, path) >= 0)
        return api_bad_argument(options->context, "%s is given twice", path);
    vec_push(cx, paths, api_copy(cx, path));
    return api_finish(options->context);
}

TnStatus tn_add_overlay(TnOptions *options, const char *path)
{
    return add_path(options, &options->compile.overlay_paths, path);
}

TnStatus tn_add_overlay_text(TnOptions *options, const char *path, const char *text)
{
    Context *cx = options->context->cx;
    const Source *source = source_from_bytes(cx, api_copy(cx, path), text, strlen(text));
    if (!cx->failed)
        vec_push(cx, &options->compile.overlay_sources, source);
    return api_finish(options->context);
}

TnStatus tn_add_link(TnOptions *options, const char *path)
{
    return add_path(options, &options->link_paths, path);
}

TnStatus tn_set_compiler(TnOptions *options, const char *command)
{
    NameList words = process_split_words(options->context->cx, command);
    if (!words.count)
        return api_bad_argument(options->context, "the compiler's command is empty");
    options->compiler = words;
    return api_finish(options->context);
}

TnStatus tn_set_runner(TnOptions *options, const char *command)
{
    if (!process_split_words(options->context->cx, command).count)
        return api_bad_argument(options->context, "the runner's command is empty");
    options->runner = api_copy(options->context->cx, command);
    return api_finish(options->context);
}
