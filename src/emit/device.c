/* An accelerator's buffers and calls as C. When Tenon simulates the device, each memory is an array, and each call is
 * the loops of its meaning. */
#include "emit/emitter.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "vta/micro_kernel.h"

static const char *simulated_memory(Emitter *emitter, const Memory *memory)
{
    CFile *file = emitter->file;
    const char *name = map_get(&file->simulated_memories, memory);
    if (!name) {
        name = cfile_claim_name(file, cx_format(emitter->cx, "memory_%s", memory->name));
        map_put(emitter->cx, &file->simulated_memories, memory, name);
        text_line(&file->functions, "static TENON_ALIGNED(64) uint8_t %s[%lld];", name, (long long)memory->bytes);
    }
    return name;
}

static bool is_used_by_cpu(const Stmt *stmt, const Buffer *buffer)
{
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (is_used_by_cpu(stmt_child(stmt, i), buffer))
            return true;
    const Instr *instr = stmt->kind == STMT_CALL && stmt->call.instr->queue ? stmt->call.instr : NULL;
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (expr_reads(stmt_expr(stmt, i), buffer) &&
            !(instr && i < instr->meaning->params.count && !instr_takes_value(instr, i) &&
              stmt_expr(stmt, i)->buffer == buffer))
            return true;
    return false;
}

bool emit_device_let(Emitter *emitter, const Buffer *buffer)
{
    const Memory *memory = device_memory(emitter->target->device, buffer->memory);
    if (!memory)
        return false;
    const char *start = emitter->file->simulates ? simulated_memory(emitter, memory) : memory->pointer;
    const char *type = type_c_name(buffer->type);
    if (emitter->file->simulates || (start && is_used_by_cpu(emitter->body, buffer)))
        text_line(emitter->text, "%s *const %s = (%s *)(void *)(%s + %lld);", type,
                  emitter_bind(emitter, buffer, buffer->name), type, start, (long long)buffer->offset_bytes);
    return true;
}

const Expr *emit_device_address(Emitter *emitter, const Expr *load)
{
    Context *cx = emitter->cx;
    const Memory *memory = device_memory(emitter->target->device, load->buffer->memory);
    if (!memory)
        return NULL;
    const Expr *bytes = expr_with(cx, OP_MUL, emit_position(emitter, load), type_bytes(load->type));
    return simplify_expr(
        cx, emitter->scope,
        expr_with(cx, OP_DIV, expr_with(cx, OP_ADD, bytes, load->buffer->offset_bytes), memory->row_bytes));
}

static void emit_simulated_call(Emitter *emitter, const Stmt *call)
{
    Context *cx = emitter->cx;
    const Instr *instr = call->call.instr;
    const Stmt *meaning = lower_reductions(cx, &(Proc){.body = call_meaning(cx, call)}, &emitter->file->options)->body;
    StmtList lets = {0};
    stmt_collect(cx, meaning, STMT_LET, &lets);
    vec_each (let, lets)
        if (buffer_elements((*let)->buffer) < 0)
            cx_fail_at(cx, call->location, "to be simulated, %s needs constant sizes here", instr->meaning->name);
    int in_scope = emitter->in_scope.count;
    text_open(emitter->text, "/* %s */", instr->meaning->name);
    emit_stmt(emitter, simplify_stmt(cx, emitter->scope, meaning));
    const Expr *cost = instr->cost_cycles ? call_evaluate(cx, call, instr->cost_cycles) : expr_index(cx, 1);
    text_line(emitter->text, "tenon_device_spend(%d, (uint64_t)(%s));",
              device_queue(emitter->target->device, instr->queue), emit_scalar(emitter, cost).text);
    text_close(emitter->text);
    emitter->in_scope.count = in_scope;
}

static void emit_micro_kernel(Emitter *emitter, const Stmt *nest, const MicroKernel *kernel)
{
    Context *cx = emitter->cx;
    int64_t room = emitter->target->device->micro_ops;
    emitter->micro_ops += kernel->micro_ops;
    if (emitter->micro_ops > room)
        cx_fail_at(cx, nest->location,
                   "with this nest the kernel needs %lld micro-ops, but the device holds %lld; "
                   "keep fewer tiles on it at a time",
                   (long long)emitter->micro_ops, (long long)room);
    const char *name =
        cfile_claim_name(emitter->file, cx_format(cx, "%s_%s", emitter->function_name, kernel->instr->meaning->name));
    Text list = {.cx = cx};
    Emitter recorder = {.cx = cx,
                        .file = emitter->file,
                        .target = emitter->target,
                        .text = &list,
                        .scope = scope_bound(cx, NULL, kernel->variant, (Range){0, kernel->variants - 1}),
                        .index_type = TYPE_I32,
                        .is_recording = true};
    map_put(cx, &recorder.names, kernel->variant, "variant");
    emit_stmt(&recorder, kernel->list);
    text_add(emitter->tasks, micro_kernel_definition(cx, kernel, name, text_string(&list)));
    text_lines(emitter->text, micro_kernel_issue(cx, kernel, name, emit_scalar(emitter, kernel->chosen).text));
}

static void emit_pin(Emitter *emitter, const char *name, int64_t bytes, bool is_written)
{
    text_line(emitter->text, "%s(%s, %lld, %d);", emitter->target->device->pin, name, (long long)bytes, is_written);
}

/* All that the device reaches in main memory is a parameter of the kernel's function, or lies in its scratch. */
static void emit_pins(Emitter *emitter)
{
    StmtList calls = {0};
    BufferList buffers = {0};
    stmt_collect(emitter->cx, emitter->body, STMT_CALL, &calls);
    vec_each (call, calls)
        if ((*call)->call.instr->queue)
            stmt_collect_buffers(emitter->cx, *call, &buffers);
    bool uses_scratch = false;
    vec_each (item, buffers) {
        const Buffer *buffer = *item;
        uses_scratch |= buffer_in(buffer, MEMORY_WORKSPACE) && buffer->offset_bytes >= 0;
        if (memory_is_cpus(buffer->memory) && map_get(&emitter->names, buffer))
            emit_pin(emitter, emitter_name(emitter, buffer), buffer_bytes(buffer), stmt_writes(emitter->body, buffer));
    }
    if (uses_scratch)
        emit_pin(emitter, "scratch", emitter->scratch.shared_bytes, true);
}

bool emit_device_stmt(Emitter *emitter, const Stmt *stmt)
{
    const Device *device = emitter->target->device;
    MicroKernel kernel;
    if (!device || emitter->is_recording)
        return false;
    if (emitter->file->simulates) {
        if (stmt->kind == STMT_CALL && stmt->call.instr->queue)
            emit_simulated_call(emitter, stmt);
        return stmt->kind == STMT_CALL && (stmt->call.instr->queue || stmt->call.instr->is_control);
    }
    if (device->pin && stmt == emitter->body)
        emit_pins(emitter);
    if (!device->micro_ops || !micro_kernel_find(emitter->cx, device, emitter->scope, stmt, &kernel))
        return false;
    emit_micro_kernel(emitter, stmt, &kernel);
    return true;
}
