/* An accelerator's buffers and calls as C. */
#include "emit/emitter.h"

#include "device/passes.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "target/custom.h"
#include "vta/micro_kernel.h"

#include <string.h>

const char *cfile_device_pointer(CFile *file)
{
    const Memory *memory = device_staging_memory(file->options.target->device);
    if (file->simulates)
        return map_get(&file->simulated_memories, memory);
    bool is_name = *memory->pointer && !strpbrk(memory->pointer, " ()*&+-");
    return is_name ? memory->pointer : cx_format(file->cx, "(%s)", memory->pointer);
}

void cfile_write_control(CFile *file, Text *text, const char *name, int64_t first, int64_t second)
{
    const Target *target = file->options.target;
    const Stmt *call = control_call(file->cx, target->device, name, first, second);
    if (file->simulates || stmt_is_empty(call))
        return;
    cfile_use_instr(file, call->call.instr);
    emit_call(&(Emitter){.cx = file->cx, .file = file, .target = target, .text = text, .index_type = TYPE_I32}, call);
}

void cfile_replay_device(CFile *file)
{
    file->replays = true;
}

bool emit_device_let(Emitter *emitter, const Buffer *buffer)
{
    const Memory *memory = device_memory(target_memories(emitter->target), buffer->memory);
    if (!memory)
        return false;
    const char *start =
        emitter->file->simulates ? map_get(&emitter->file->simulated_memories, memory) : memory->pointer;
    const char *type = type_c_name(buffer->type);
    if (emitter->file->simulates || (start && stmt_uses_on_cpu(emitter->body, buffer)))
        text_line(emitter->text, "%s *const %s = (%s *)(void *)(%s + %lld);", type,
                  emitter_bind(emitter, buffer, buffer->name), type, start, (long long)buffer->offset_bytes);
    return true;
}

const Expr *emit_device_address(Emitter *emitter, const Expr *load)
{
    Context *cx = emitter->cx;
    const Device *device = target_memories(emitter->target);
    const Expr *start = map_get(&emitter->device_offsets, load->buffer);
    const Memory *memory = start ? device_staging_memory(device) : device_memory(device, load->buffer->memory);
    if (!memory)
        return NULL;
    start = start ? start : expr_index(cx, load->buffer->offset_bytes);
    const Expr *bytes = expr_with(cx, OP_MUL, emit_position(emitter, load), type_bytes(load->type));
    return simplify_expr(cx, emitter->scope, expr_with(cx, OP_DIV, expr_add(cx, bytes, start), memory->row_bytes));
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
    BufferList buffers = {0};
    vec_each (call, stmt_find_all(emitter->cx, emitter->body, STMT_CALL))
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

void emit_device_params(Emitter *emitter, BufferList params)
{
    Context *cx = emitter->cx;
    const Device *device = emitter->target->device;
    for (int i = 0; i < params.count && device_keeps_memory(device) && !emitter->file->simulates; i++) {
        const Buffer *param = params.items[i];
        if (!device_alignment_needed(cx, emitter->body, param))
            continue;
        const Expr *offset = expr_var(cx, cx_format(cx, "%s_offset", param->name));
        const char *type = type_c_name(emitter->index_type);
        map_put(cx, &emitter->device_offsets, param, offset);
        emitter->scope = scope_bound(cx, emitter->scope, offset, (Range){0, device_staging_memory(device)->bytes});
        text_line(emitter->text, "const %s %s = (%s)((const uint8_t *)%s - %s);", type,
                  emitter_bind(emitter, offset, offset->name), type, emitter_name(emitter, param),
                  cfile_device_pointer(emitter->file));
    }
}

/* True if it leaves no work to the CPU but issuing calls, and the CPU does not wait for them. */
static bool is_replayed(const Device *device, const Stmt *stmt)
{
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (!is_replayed(device, stmt_child(stmt, i)))
            return false;
    if (stmt->kind != STMT_CALL)
        return stmt->kind == STMT_LET ? buffer_is_on_device(device, stmt->buffer) : stmt->kind != STMT_STORE;
    const Instr *instr = stmt->call.instr;
    return instr->queue ||
           (instr->is_control && instr != device_control(device, CONTROL_FENCE) &&
            instr != device_control(device, CONTROL_START) && instr != device_control(device, CONTROL_FINISH));
}

/* Puts each stretch of such statements under one condition. */
static bool emit_replayed(Emitter *emitter, const Stmt *block)
{
    const Device *device = emitter->target->device;
    if (!emitter->file->replays || emitter->is_replayed || !stmt_find(block, STMT_CALL) ||
        !stmt_calls_device(emitter->body) || (block->kind != STMT_SEQ && !is_replayed(device, block)))
        return false;
    for (int i = 0; i < stmt_count(block);) {
        int end = i;
        while (end < stmt_count(block) && is_replayed(device, stmt_at(block, end)))
            end++;
        if (end == i) {
            emit_stmt(emitter, stmt_at(block, i++));
            continue;
        }
        text_open(emitter->text, "if (!(%s))", device->replaying);
        for (emitter->is_replayed = true; i < end; i++)
            emit_stmt(emitter, stmt_at(block, i));
        emitter->is_replayed = false;
        text_close(emitter->text);
    }
    return true;
}

bool emit_device_stmt(Emitter *emitter, const Stmt *stmt)
{
    const Device *device = emitter->target->device;
    MicroKernel kernel;
    if (!device || emitter->is_recording || emitter->file->simulates)
        return false;
    if (device->pin && stmt == emitter->body)
        emit_pins(emitter);
    if (emit_replayed(emitter, stmt))
        return true;
    if (!device->micro_ops || !micro_kernel_find(emitter->cx, device, emitter->scope, stmt, &kernel))
        return false;
    emit_micro_kernel(emitter, stmt, &kernel);
    return true;
}
