/* Puts what the accelerator moves to and from main memory where it can reach it: in its own part of main memory, if it
 * has one, and else anywhere that outlives the transfer and is aligned for it. A local buffer is simply declared there.
 * A parameter that will not do is copied in first, or out last. If the model keeps the device's part, its plan puts
 * the parameters there: all but an output that both sides use, whose caching only the kernel's own controls can follow.
 */
#include "device/passes.h"

#include "ir/linear.h"
#include "ir/walk.h"

enum { LARGEST_WORKSPACE_ALIGNMENT = 64 };

int device_alignment_needed(Context *cx, const Stmt *body, const Buffer *buffer)
{
    int needed = 0;
    vec_each (call, stmt_find_all(cx, body, STMT_CALL)) {
        const Instr *instr = (*call)->call.instr;
        for (int i = 0; instr->queue && i < instr->meaning->params.count; i++) {
            const Buffer *operand = instr->meaning->params.items[i];
            int bytes = operand->alignment_bytes ? operand->alignment_bytes : 1;
            if (!instr_takes_value(instr, i) && (*call)->call.args.items[i]->buffer == buffer && bytes > needed)
                needed = bytes;
        }
    }
    return memory_is_cpus(buffer->memory) ? needed : 0;
}

static const Stmt *copy_whole(Context *cx, const Buffer *to, const Buffer *from)
{
    const Expr *element = expr_var(cx, "element");
    return stmt_loop(cx, element, expr_index(cx, buffer_elements(to)),
                     stmt_store(cx, expr_load_flat(cx, to, element), expr_load_flat(cx, from, element)));
}

const Proc *device_stage(Context *cx, const Proc *proc, const Target *target)
{
    const Memory *staging = device_staging_memory(target->device);
    const Stmt *body = proc->body;
    if (!stmt_calls_device(body))
        return proc;
    vec_each (item, stmt_buffers(cx, body)) {
        const Buffer *buffer = *item;
        int needed = device_alignment_needed(cx, body, buffer), param = buffers_find(proc->params, buffer);
        if (!needed || (param >= 0 && !staging && needed <= type_bytes(buffer->type)))
            continue;
        if (param >= 0 && device_keeps_memory(target->device) &&
            (param < proc->input_count || !stmt_uses_on_cpu(body, buffer)))
            continue;
        if (!staging && needed > LARGEST_WORKSPACE_ALIGNMENT)
            cx_fail(cx, "the device needs %s aligned to %d bytes, and the workspace gives at most %d", buffer->name,
                    needed, LARGEST_WORKSPACE_ALIGNMENT);
        Buffer *moved = buffer_clone(cx, buffer);
        moved->memory = staging ? staging->name : MEMORY_WORKSPACE;
        moved->name = param < 0 ? buffer->name : cx_format(cx, "%s_staged", buffer->name);
        if (!staging && needed > type_bytes(moved->type) && needed > moved->alignment_bytes)
            moved->alignment_bytes = needed;
        body = stmt_replace_buffer(cx, body, buffer, moved);
        if (param < 0)
            continue;
        body = param < proc->input_count ? stmt_then(cx, copy_whole(cx, moved, buffer), body)
                                         : stmt_then(cx, body, copy_whole(cx, buffer, moved));
        body = stmt_then(cx, stmt_let(cx, moved), body);
    }
    return proc_with_body(cx, proc, body);
}

const Stmt *control_call(Context *cx, const Device *device, const char *name, int64_t first, int64_t second)
{
    const Instr *control = device_control(device, name);
    ExprList args = {0};
    for (int i = 0; control && i < control->meaning->params.count; i++)
        vec_push(cx, &args, expr_index(cx, i ? second : first));
    return control ? stmt_call(cx, control, args) : stmt_empty();
}

int64_t device_own_bytes(Context *cx, const Stmt *body, const Memory *staging)
{
    StmtList lets = stmt_find_all(cx, body, STMT_LET);
    int64_t bytes = 0;
    vec_each (let, lets) {
        const Buffer *buffer = (*let)->buffer;
        if (staging && buffer_in(buffer, staging->name) && buffer->offset_bytes + buffer_bytes(buffer) > bytes)
            bytes = round_up(buffer->offset_bytes + buffer_bytes(buffer), staging->alignment_bytes);
    }
    return bytes;
}

const Proc *device_bracket(Context *cx, const Proc *proc, const Target *target)
{
    if (!stmt_calls_device(proc->body))
        return proc;
    int64_t bytes = device_own_bytes(cx, proc->body, device_staging_memory(target->device));
    const Stmt *body = stmt_then(cx, control_call(cx, target->device, CONTROL_START, bytes, 0), proc->body);
    return proc_with_body(cx, proc, stmt_then(cx, body, control_call(cx, target->device, CONTROL_FINISH, 0, 0)));
}
