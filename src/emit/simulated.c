/* Each memory is an array, and each call is the loops of its meaning. With TENON_REPLAY, the same file is compiled to
 * count the CPU's instructions, and a call only works out the values of its template. */
#include "emit/simulated.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "syntax/parse.h"

#include <string.h>

enum { MOST_LOCALS = 4 }; /* as in runtime/clock/clock.h */

void cfile_simulate_device(CFile *file)
{
    Context *cx = file->cx;
    const Device *device = file->options.target->device;
    Text *text = &file->functions, rows = {.cx = cx};
    file->simulates = true;
    text_line(text, "#include \"described/device.h\"");
    vec_each (memory, device->memories) {
        const char *name = cfile_claim_name(file, cx_format(cx, "memory_%s", memory->name));
        map_put(cx, &file->simulated_memories, memory, name);
        text_line(text, "static TENON_ALIGNED(64) uint8_t %s[%lld];", name, (long long)memory->bytes);
        text_printf(&rows, "{\"%s\", %s, sizeof %s, %lld, %d}, ", memory->name, name, name,
                    (long long)memory->row_bytes, memory->pointer != NULL);
    }
    text_printf(text, "const TenonDevice tenon_device = {{");
    vec_each (queue, device->queues)
        text_printf(text, "{\"%s\", %lld, %lld, %d}, ", queue->name, (long long)queue->depth,
                    (long long)queue->latency_cycles, queue->is_unordered);
    text_printf(text, "%s}, (const TenonMemory[]){%s{0}}, %d, %lld};\n\n", device->queues.count ? "" : "{0}",
                text_string(&rows), device->is_interlocked, (long long)device->most_tokens);
}

static const char *evaluated(Emitter *emitter, const Stmt *call, const Expr *expr)
{
    return emit_scalar(emitter, simplify_expr(emitter->cx, emitter->scope, call_evaluate(emitter->cx, call, expr)))
        .text;
}

static bool is_local(const Buffer *buffer)
{
    return buffer_in(buffer, MEMORY_STACK) || buffer_in(buffer, MEMORY_REGISTER);
}

static const char *operand_row(Emitter *emitter, const Stmt *call, int position)
{
    Context *cx = emitter->cx;
    const Proc *meaning = call->call.instr->meaning;
    const Buffer *operand = meaning->params.items[position];
    const Expr *arg = call->call.args.items[position];
    const Device *device = emitter->target->device;
    const Memory *memory = device_memory(device, arg->buffer->memory);
    NameList extents = {0}, strides = {0};
    for (int i = 0; i < operand->rank; i++) {
        vec_push(cx, &extents, evaluated(emitter, call, operand->shape[i]));
        vec_push(cx, &strides, evaluated(emitter, call, operand_stride(cx, operand, i)));
    }
    const char *place = memory                  ? cx_format(cx, "%d", (int)(memory - device->memories.items))
                        : is_local(arg->buffer) ? "TENON_IN_LOCAL"
                                                : "TENON_IN_MAIN_MEMORY";
    return cx_format(cx, "{\"%s\", %s, %s, %d, %d, %d, (const long[]){%s}, (const long[]){%s}}", operand->name,
                     emit_address(emitter, arg), place, stmt_writes(meaning->body, operand), type_bytes(operand->type),
                     operand->rank, operand->rank ? text_join(cx, extents, ", ") : "0",
                     operand->rank ? text_join(cx, strides, ", ") : "0");
}

static void emit_meaning(Emitter *emitter, const Stmt *call)
{
    Context *cx = emitter->cx;
    const Instr *instr = call->call.instr;
    const Stmt *meaning = lower_reductions(cx, &(Proc){.body = call_meaning(cx, call)}, &emitter->file->options)->body;
    vec_each (let, stmt_find_all(cx, meaning, STMT_LET))
        if (buffer_elements((*let)->buffer) < 0)
            cx_fail_at(cx, call->location, "to be simulated, %s needs constant sizes here", instr->meaning->name);
    NameList rows = {0};
    for (int i = 0; i < instr->meaning->params.count; i++)
        if (!instr_takes_value(instr, i))
            vec_push(cx, &rows, operand_row(emitter, call, i));
    int in_scope = emitter->in_scope.count;
    text_open(emitter->text, "%s", "");
    text_line(emitter->text, "tenon_device_begin(\"%s\", %d, %s, (const TenonOperand[]){%s}, %d);",
              instr->meaning->name, device_queue(emitter->target->device, instr->queue),
              instr->cost_cycles ? evaluated(emitter, call, instr->cost_cycles) : "1",
              rows.count ? text_join(cx, rows, ", ") : "{0}", rows.count);
    emit_stmt(emitter, simplify_stmt(cx, emitter->scope, meaning));
    text_line(emitter->text, "tenon_device_end();");
    text_close(emitter->text);
    emitter->in_scope.count = in_scope;
}

static void emit_control(Emitter *emitter, const Stmt *call)
{
    const char *name = call->call.instr->meaning->name;
    if (!strcmp(name, CONTROL_SIGNAL) || !strcmp(name, CONTROL_WAIT))
        text_line(emitter->text, "tenon_device_%s(%s, %s);", name, emit_scalar(emitter, call->call.args.items[0]).text,
                  emit_scalar(emitter, call->call.args.items[1]).text);
    else
        text_line(emitter->text, "tenon_device_%s();", strcmp(name, CONTROL_FENCE) ? "control" : "fence");
}

/* The call, with a template that needs none of the device's own C. */
static void emit_stand_in(Emitter *emitter, const Stmt *call)
{
    Context *cx = emitter->cx;
    Instr *instr = cx_copy(cx, call->call.instr, sizeof *instr);
    const Proc *meaning = instr->meaning;
    NameList known = {0}, used = {0};
    Text template = {.cx = cx};
    for (int i = 0, locals = 0; i < meaning->params.count; i++) {
        const Buffer *operand = meaning->params.items[i];
        const Expr *arg = call->call.args.items[i];
        if (instr_takes_value(instr, i) || !is_local(arg->buffer) || !stmt_writes(meaning->body, operand))
            vec_push(cx, &known, operand->name);
        else if (locals == MOST_LOCALS)
            cx_fail_at(cx, call->location, "to be simulated, %s may write %d local variables at most", meaning->name,
                       MOST_LOCALS);
        else
            text_line(emitter->text, "tenon_clock_locals[%d].data = (void *)(%s);", locals++,
                      emit_address(emitter, arg));
    }
    vec_each (size, meaning->sizes)
        vec_push(cx, &known, (*size)->name);
    vec_append(cx, &known, instr->value_names);
    for (const char *c = instr->c_template; *c; c++) {
        const char *name = instr_placeholder(cx, c);
        if (name && names_find(known, name) >= 0)
            names_add(cx, &used, name);
    }
    vec_each (name, used)
        text_printf(&template, "TENON_DEVICE_VALUE({%s});\n", *name);
    text_add(&template, "TENON_DEVICE_CALL();");
    instr->c_template = text_string(&template);
    Stmt stand_in = *call;
    stand_in.call.instr = instr;
    emit_call(emitter, &stand_in);
}

bool emit_simulated_stmt(Emitter *emitter, const Stmt *stmt)
{
    if (!emitter->file->simulates || stmt->kind != STMT_CALL ||
        !(stmt->call.instr->queue || stmt->call.instr->is_control))
        return false;
    text_line(emitter->text, "#ifdef TENON_REPLAY");
    emit_stand_in(emitter, stmt);
    text_line(emitter->text, "#else");
    if (stmt->call.instr->is_control)
        emit_control(emitter, stmt);
    else
        emit_meaning(emitter, stmt);
    text_line(emitter->text, "#endif");
    return true;
}
