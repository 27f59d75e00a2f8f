/* Translating between TVMScript and `.tn`. */
#include "api/handles.h"

#include "base/file.h"
#include "base/text.h"
#include "import/importer.h"
#include "ir/positions.h"
#include "syntax/print.h"

#include <string.h>

static const ScriptModule *parse_script(Context *cx, const char *path, const char *text)
{
    const Source *source = source_from_bytes(cx, path, text, strlen(text));
    return cx->failed ? NULL : script_parse(cx, source);
}

TnStatus tn_script_functions(TnContext *context, const char *path, const char *text, const char *const **names,
                             int *count)
{
    const ScriptModule *module = parse_script(context->cx, path, text);
    if (module) {
        NameList found = script_function_names(context->cx, module);
        *names = found.items;
        *count = found.count;
    }
    return api_finish(context);
}

TnStatus tn_script_kernel(TnContext *context, const char *path, const char *text, const char *maybe_function,
                          const TnScriptKernel **kernel)
{
    Context *cx = context->cx;
    const ScriptModule *module = parse_script(cx, path, text);
    const ScriptKernel *read = module ? script_read_kernel(cx, module, maybe_function) : NULL;
    if (!read)
        return api_finish(context);
    NameList parts = {0};
    vec_each (instr, read->instrs)
        vec_push(cx, &parts, print_instr(cx, *instr));
    vec_push(cx, &parts, print_kernel(cx, read->proc));
    TensorList constants = {0};
    vec_each (constant, read->constants)
        vec_push(cx, &constants, script_constant_tensor(cx, constant));
    TnScriptBlock *blocks = cx_array(cx, TnScriptBlock, read->blocks.count);
    for (int i = 0; i < read->blocks.count; i++) {
        const ScriptBlock *block = &read->blocks.items[i];
        blocks[i] = (TnScriptBlock){block->name, api_names(cx, block->reads), api_names(cx, block->writes)};
    }
    TnScriptKernel result = {
        .name = read->proc->name,
        .text = text_join(cx, parts, "\n"),
        .argument_count = read->arguments.count,
        .arguments = read->arguments.items,
        .parameter_count = read->positions.count,
        .positions = read->positions.items,
        .constant_count = constants.count,
        .constants = api_tensors(cx, constants),
        .block_count = read->blocks.count,
        .blocks = blocks,
        .symbol = read->symbol,
        .has_noalias = read->has_noalias,
    };
    *kernel = cx_copy(cx, &result, sizeof result);
    return api_finish(context);
}

TnStatus tn_script_instr(TnContext *context, const char *name, const char *description_path, const char *description,
                         const char *implementation_path, const char *implementation, const char **text)
{
    Context *cx = context->cx;
    const ScriptModule *described = parse_script(cx, description_path, description);
    const ScriptModule *implemented = parse_script(cx, implementation_path, implementation);
    const Instr *instr = cx->failed ? NULL : script_read_instr(cx, name, described, implemented);
    if (instr)
        *text = print_instr(cx, instr);
    return api_finish(context);
}

/* Takes the parameter out of `left`. NULL if it is not there. */
static const Buffer *take_parameter(BufferList left, const char *name)
{
    vec_each (param, left)
        if (*param && !strcmp((*param)->name, name)) {
            const Buffer *found = *param;
            *param = NULL;
            return found;
        }
    return NULL;
}

TnStatus tn_print_in_place(const TnSchedule *schedule, const char *input, const char *output, const char **text)
{
    Context *cx = schedule->schedule->cx;
    const Proc *kernel = api_current_kernel(schedule);
    if (schedule->schedule->trace.count && proc_position_check(cx, schedule->kernel))
        cx_fail(cx, "%s and %s overlap, which a scheduled kernel that checks positions or assertions does not allow",
                input, output);
    const Buffer *from = schedule_find_buffer(schedule->schedule, input);
    const Buffer *to = schedule_find_buffer(schedule->schedule, output);
    if (from && to && (from->type != to->type || !buffer_same_shape(from, to)))
        cx_fail(cx, "%s and %s overlap, but have different types or shapes", input, output);
    if (from && to && !cx->failed)
        *text = print_kernel_loops(cx, script_in_place(cx, kernel, from, to));
    return api_finish(schedule->options.context);
}

TnStatus tn_print_with_parameter(const TnSchedule *schedule, const char *parameter, const char *copy, const char **text)
{
    Context *cx = schedule->schedule->cx;
    const Buffer *from = schedule_find_buffer(schedule->schedule, parameter);
    const Buffer *to = schedule_find_buffer(schedule->schedule, copy);
    if (from && to)
        *text = print_kernel_loops(cx, script_replace_parameter(cx, api_current_kernel(schedule), from, to));
    return api_finish(schedule->options.context);
}

TnStatus tn_print_script(const TnSchedule *schedule, const char *const *maybe_order, const char *const *constant_names,
                         const TnTensor *const *constants, int constant_count, const char **text)
{
    TnContext *context = schedule->options.context;
    Context *cx = context->cx;
    const Proc *kernel = api_current_kernel(schedule);
    BufferList left = {0}, params = {0};
    vec_append(cx, &left, kernel->params);
    ScriptConstantList values = {0};
    for (int i = 0; i < constant_count; i++) {
        const Tensor *tensor = constants[i]->tensor;
        const Buffer *param = take_parameter((BufferList){left.items, kernel->input_count, 0}, constant_names[i]);
        if (!param || !tensor->data || tensor->type != param->type || tensor_elements(tensor) != buffer_elements(param))
            return api_bad_argument(context, "`%s` has no input `%s` that can hold this %s", kernel->name,
                                    constant_names[i], tensor_type_text(cx, tensor));
        vec_push(cx, &values, (ScriptConstant){param, tensor->data});
    }
    for (const char *const *name = maybe_order; name && *name; name++) {
        vec_push(cx, &params, take_parameter(left, *name));
        if (!vec_last(params))
            return api_bad_argument(context, "`%s` has no parameter `%s` left to place", kernel->name, *name);
    }
    vec_each (param, left)
        if (*param)
            vec_push(cx, &params, *param);
    *text = script_print(cx, kernel, params, values);
    return api_finish(context);
}
