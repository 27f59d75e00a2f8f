#include "ir/device.h"

#include "ir/simplify.h"
#include "ir/walk.h"

#include <string.h>

const Memory *device_memory(const Device *device, const char *name)
{
    for (int i = 0; device && name && i < device->memories.count; i++)
        if (strcmp(device->memories.items[i].name, name) == 0)
            return &device->memories.items[i];
    return NULL;
}

const Memory *device_staging_memory(const Device *device)
{
    for (int i = 0; device && i < device->memories.count; i++)
        if (device->memories.items[i].pointer)
            return &device->memories.items[i];
    return NULL;
}

int device_queue(const Device *device, const char *name)
{
    for (int i = 0; device && i < device->queues.count; i++)
        if (strcmp(device->queues.items[i].name, name) == 0)
            return i;
    return -1;
}

const Instr *device_control(const Device *device, const char *name)
{
    return device ? instrs_find(device->controls, name) : NULL;
}

bool device_has_unordered_queue(const Device *device)
{
    vec_each (queue, device->queues)
        if (queue->is_unordered)
            return true;
    return false;
}

bool device_keeps_memory(const Device *device)
{
    return device_staging_memory(device) && device_control(device, CONTROL_OPEN);
}

bool memory_is_cpus(const char *name)
{
    return !name || !strcmp(name, MEMORY_REGISTER) || !strcmp(name, MEMORY_STACK) || !strcmp(name, MEMORY_WORKSPACE);
}

bool buffer_is_on_device(const Device *device, const Buffer *buffer)
{
    const Memory *memory = device_memory(device, buffer->memory);
    return memory && !memory->pointer;
}

const Expr *call_evaluate(Context *cx, const Stmt *call, const Expr *expr)
{
    const Proc *meaning = call->call.instr->meaning;
    Substitution values = {0};
    for (int i = 0; i < meaning->params.count; i++)
        if (instr_takes_value(call->call.instr, i))
            substitution_add(cx, &values, expr_load(cx, meaning->params.items[i], NULL), call->call.args.items[i]);
    for (int i = 0; i < meaning->sizes.count; i++)
        substitution_add(cx, &values, meaning->sizes.items[i], call->call.args.items[meaning->params.count + i]);
    return simplify_expr(cx, NULL, expr_substitute(cx, expr, &values));
}

bool call_reads_value(const Stmt *call)
{
    for (int i = 0; i < call->call.instr->meaning->params.count; i++)
        if (instr_takes_value(call->call.instr, i) && expr_find(call->call.args.items[i], EXPR_LOAD))
            return true;
    return false;
}

bool stmt_uses_on_cpu(const Stmt *root, const Buffer *buffer)
{
    for (int i = 0; i < stmt_child_count(root); i++)
        if (stmt_uses_on_cpu(stmt_child(root, i), buffer))
            return true;
    const Instr *instr = root->kind == STMT_CALL && root->call.instr->queue ? root->call.instr : NULL;
    for (int i = 0; i < stmt_expr_count(root); i++)
        if (expr_reads(stmt_expr(root, i), buffer) &&
            !(instr && i < instr->meaning->params.count && !instr_takes_value(instr, i) &&
              stmt_expr(root, i)->buffer == buffer))
            return true;
    return false;
}

bool stmt_calls_device(const Stmt *root)
{
    for (int i = 0; i < stmt_child_count(root); i++)
        if (stmt_calls_device(stmt_child(root, i)))
            return true;
    return root->kind == STMT_CALL && root->call.instr->queue;
}

const Buffer *instr_device_operand(const Instr *instr)
{
    vec_each (operand, instr->meaning->params)
        if (!memory_is_cpus((*operand)->memory))
            return *operand;
    return NULL;
}
