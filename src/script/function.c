/* A function as a kernel. TVM's parameters have no direction, so those that are written become outputs. One whose old
 * contents matter, because it is read first or only partly written, is also an input that is copied to it. */
#include "script/reader.h"

#include "analysis/coverage.h"
#include "ir/reduction.h"
#include "ir/verify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"
#include "syntax/lexer.h"

#include <string.h>

Reader reader_start(Context *cx, const ScriptModule *module)
{
    return (Reader){.cx = cx, .module = module, .lane = expr_var(cx, "lane")};
}

static void read_parameter(Reader *reader, const Node *name, const Node *annotation)
{
    Context *cx = reader->cx;
    Storage *storage = cx_make(cx, Storage, .name = lexer_valid_name(cx, name->text));
    vec_push(cx, &reader->params, storage);
    annotation = reader_resolve(reader, annotation);
    const char *kind = reader_builtin(reader, annotation);
    if (!strcmp(kind, "Buffer") && annotation->kind != NODE_ATTRIBUTE) {
        read_buffer_parameter(reader, name, annotation, storage);
    } else if (!strcmp(kind, "handle") || !strcmp(kind, "Ptr")) {
        reader_bind(reader, name, (Meaning){.kind = MEANS_POINTER, .storage = storage});
    } else {
        DataType type = read_data_type(reader, annotation);
        if (type.lanes > 1)
            reader_refuse(reader, annotation, "a vector cannot be a parameter; use a buffer");
        storage->buffer = buffer_new(cx, storage->name, type.type, 0, NULL);
        const Meaning *size = reader_find(reader, name);
        if (size && size->kind == MEANS_VALUE)
            storage->buffer = NULL;
        else
            reader_bind(reader, name, (Meaning){.kind = MEANS_UNBOUND, .type = type.type, .storage = storage});
    }
}

static void read_parameters(Reader *reader, const Node *function)
{
    NameList names = {0};
    vec_each (item, function->parts.items[1]->parts) {
        const Node *name = (*item)->parts.items[0], *annotation = (*item)->parts.items[1];
        reader->cx->blame = name->location;
        if (!annotation || (*item)->parts.items[2])
            reader_refuse(reader, name,
                          "a parameter needs a type, such as `T.Buffer((4, 4), \"int8\")`, and no default value");
        else if (names_find(names, name->text) >= 0)
            reader_refuse(reader, name, "there is already a parameter `%s`", name->text);
        else if (!reader->cx->failed)
            read_parameter(reader, name, annotation);
        if (reader->cx->failed)
            break;
        vec_push(reader->cx, &names, name->text);
    }
    reader->function_names = reader->names.count;
}

Proc *read_function(Reader *reader, const Node *function)
{
    Context *cx = reader->cx;
    Location blame = cx->blame;
    read_parameters(reader, function);
    cx->blame = function->location;
    Proc *proc = cx_make(cx, Proc, .name = lexer_valid_name(cx, function->text), .location = function->location);
    proc->body = read_body(reader, function->parts.items[2]);
    proc->is_speculative = reader->is_speculative;
    proc->sizes = reader->sizes;
    for (int i = 0; i < reader->params.count && !cx->failed; i++) {
        const Node *name = function->parts.items[1]->parts.items[i]->parts.items[0];
        if (reader->params.items[i]->buffer)
            vec_push(cx, &proc->params, reader->params.items[i]->buffer);
        else if (reader_find(reader, name)->kind == MEANS_POINTER)
            reader_refuse(reader, name, "the handle `%s` has no shape; give it one with `T.match_buffer`", name->text);
    }
    if (!cx->failed)
        *proc = *settle_reductions(reader, proc);
    cx->blame = blame;
    return cx->failed ? NULL : proc;
}

static bool needs_old_contents(Context *cx, const Proc *proc, const Buffer *param)
{
    Proc alone = *proc;
    alone.params = (BufferList){0};
    stmt_collect_buffers(cx, proc->body, &alone.params);
    alone.params.items[buffers_find(alone.params, param)] = vec_last(alone.params);
    vec_last(alone.params) = param;
    alone.input_count = alone.params.count - 1;
    BufferList doubtful = {0};
    return check_coverage(cx, &alone, &doubtful) ? doubtful.count > 0 : cx_take_refusal(cx);
}

static const Stmt *copy_whole(Context *cx, const Buffer *to, const Buffer *from)
{
    const Expr *subscripts[MAX_RANK];
    for (int i = 0; i < to->rank; i++)
        subscripts[i] = expr_var(cx, cx_format(cx, "%s_%d", from->name, i));
    const Expr *target = expr_load(cx, to, subscripts);
    const Stmt *copy = stmt_labelled(cx, stmt_store(cx, target, expr_load(cx, from, subscripts)), from->name);
    return stmt_nest(cx, to->rank, subscripts, to->shape, copy);
}

const Proc *script_in_place(Context *cx, const Proc *kernel, const Buffer *input, const Buffer *output)
{
    vec_each (store, stmt_find_all(cx, kernel->body, STMT_STORE))
        if (reduction_of(*store) && (*store)->store.target->buffer == output && stmt_reads(*store, input))
            cx_fail(cx, "%s and %s are one array, so the reduction into %s would overwrite its own terms", input->name,
                    output->name, output->name);
    const Stmt *body = stmt_replace_buffer(cx, kernel->body, input, output);
    return proc_with_body(cx, kernel, stmt_then(cx, copy_whole(cx, output, input), body));
}

const Proc *script_replace_parameter(Context *cx, const Proc *kernel, const Buffer *parameter, const Buffer *copy)
{
    int position = buffers_find(kernel->params, parameter);
    const Stmt *body = kernel->body, *let = stmt_find_let(body, copy);
    vec_each (store, stmt_find_all(cx, body, STMT_STORE))
        if ((*store)->store.target->buffer == (position < kernel->input_count ? copy : parameter))
            body = stmt_remove(cx, body, *store);
    if (position < 0 || !let || home_of(cx, kernel, copy) != kernel->body || stmt_uses(body, parameter)) {
        cx_fail(cx, "%s is not a copy through which alone the kernel uses the parameter %s", copy->name,
                parameter->name);
        return kernel;
    }
    Buffer *renamed = buffer_clone(cx, copy);
    renamed->name = parameter->name;
    body = stmt_replace_buffer(cx, stmt_remove(cx, body, let), copy, renamed);
    return proc_replace_param(cx, proc_with_body(cx, kernel, body), parameter, renamed);
}

static void add_parameter(Context *cx, ScriptKernel *kernel, Proc *proc, const Buffer *buffer, int position)
{
    vec_push(cx, &proc->params, buffer);
    vec_push(cx, &kernel->positions, position);
}

static void give_directions(Reader *reader, ScriptKernel *kernel, Proc *proc)
{
    Context *cx = reader->cx;
    const Proc written = *proc;
    proc->params = (BufferList){0};
    for (int i = 0; i < reader->params.count && !cx->failed; i++) {
        const Buffer *param = reader->params.items[i]->buffer;
        vec_push(cx, &kernel->arguments, reader->params.items[i]->name);
        if (param && !stmt_writes(written.body, param)) {
            add_parameter(cx, kernel, proc, param, i);
        } else if (param && needs_old_contents(cx, &written, param)) {
            Buffer *old = buffer_clone(cx, param);
            old->name = map_claim_name(cx, &reader->buffer_names, cx_format(cx, "%s_in", param->name));
            add_parameter(cx, kernel, proc, old, i);
            proc->body = stmt_then(cx, copy_whole(cx, param, old), proc->body);
        }
    }
    vec_each (constant, reader->constants)
        add_parameter(cx, kernel, proc, constant->buffer, -1);
    proc->input_count = proc->params.count;
    for (int i = 0; i < reader->params.count; i++)
        if (reader->params.items[i]->buffer && stmt_writes(written.body, reader->params.items[i]->buffer))
            add_parameter(cx, kernel, proc, reader->params.items[i]->buffer, i);
}

const ScriptKernel *script_read_kernel(Context *cx, const ScriptModule *module, const char *maybe_name)
{
    const Node *function = module_function(cx, module, maybe_name);
    Reader reader = reader_start(cx, module);
    Proc *proc = function ? read_function(&reader, function) : NULL;
    if (!proc)
        return NULL;
    ScriptKernel *kernel = cx_new(cx, ScriptKernel);
    *kernel = (ScriptKernel){.proc = proc,
                             .constants = reader.constants,
                             .blocks = reader.blocks,
                             .symbol = reader.symbol,
                             .has_noalias = reader.has_noalias};
    Location blame = cx->blame;
    cx->blame = proc->location;
    give_directions(&reader, kernel, proc);
    vec_each (instr, reader.instrs) {
        (*instr)->declarations = reader.imported_c.count ? reader.imported_c : (*instr)->declarations;
        vec_push(cx, &kernel->instrs, *instr);
    }
    cx->blame = (Location){0};
    if (verify_proc(cx, proc) && proc->params.count > proc->input_count) /* or else its buffers are its results */
        kernel->proc = place_buffers(&reader, proc);
    cx->blame = blame;
    return cx->failed ? NULL : kernel;
}
