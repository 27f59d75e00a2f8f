/* A lowered kernel as a C function, statement by statement. */
#include "emit/emitter.h"

#include "emit/simulated.h"
#include "ir/walk.h"

#include <inttypes.h>

/* From here on, an offset leaves too little room in the loads and stores of small CPUs. */
enum { FAR_OFFSET_BYTES = 256 };

void emit_block(Emitter *emitter, const Stmt *parent, int child)
{
    const Scope *scope = emitter->scope;
    int in_scope = emitter->in_scope.count;
    emitter->scope = scope_enter_child(emitter->cx, scope, parent, child);
    emit_stmt(emitter, stmt_child(parent, child));
    emitter->scope = scope;
    emitter->in_scope.count = in_scope;
}

void emit_plain_loop(Emitter *emitter, const Stmt *loop)
{
    Context *cx = emitter->cx;
    if (emit_copy(emitter, loop))
        return;
    int in_scope = emitter->in_scope.count;
    const char *begin = emit_scalar(emitter, loop->loop.begin).text, *type = type_c_name(emitter->index_type);
    Code end = emit_scalar(emitter, loop->loop.end);
    const char *var = emitter_bind(emitter, loop->loop.var, loop->loop.var->name), *limit = "";
    if (expr_find(loop->loop.end, EXPR_LOAD)) { /* the body could change it */
        const char *name = emitter_bind(emitter, NULL, "end");
        limit = cx_format(cx, ", %s = %s", name, end.text);
        end = (Code){name, PREC_CALL};
    }
    text_open(emitter->text, "for (%s %s = %s%s; %s; %s++)", type, var, begin, limit,
              code_operator(cx, OP_LT, (Code[]){{var, PREC_CALL}, end}).text, var);
    if (!emit_skip(emitter, loop, var, end) && !emit_with_bases(emitter, loop))
        emit_block(emitter, loop, 0);
    text_close(emitter->text);
    emitter->in_scope.count = in_scope;
}

static void emit_branch(Emitter *emitter, const Stmt *stmt)
{
    text_open(emitter->text, "if (%s)", emit_scalar(emitter, stmt->branch.condition).text);
    emit_block(emitter, stmt, 0);
    if (!stmt_is_empty(stmt->branch.otherwise)) {
        emitter->text->depth--;
        text_open(emitter->text, "} else");
        emit_block(emitter, stmt, 1);
    }
    text_close(emitter->text);
}

static void emit_let(Emitter *emitter, const Buffer *buffer)
{
    Context *cx = emitter->cx;
    if (emit_device_let(emitter, buffer))
        return;
    if (buffer_in(buffer, MEMORY_WORKSPACE) && buffer->offset_bytes < 0)
        return; /* it is a parameter */
    const char *name = emitter_bind(emitter, buffer, buffer->name);
    const char *type = type_c_name(buffer->type == TYPE_INDEX ? emitter->index_type : buffer->type);
    int64_t lanes = lower_variable_lanes(emitter->target, buffer), elements = buffer_elements(buffer);
    if (lanes) {
        text_line(emitter->text, "%s %s = %s;", lanes > 1 ? cfile_use_type(emitter->file, buffer->type, lanes) : type,
                  name, lanes > 1 ? "{0}" : "0");
    } else if (buffer_in(buffer, MEMORY_WORKSPACE)) {
        const char *slice =
            emitter->in_parallel ? cx_format(cx, " + (int64_t)thread * %" PRId64, emitter->scratch.thread_bytes) : "";
        text_line(emitter->text, "%s *%s = (%s *)(void *)(scratch + %" PRId64 "%s);", type, name, type,
                  buffer->offset_bytes + (emitter->in_parallel ? emitter->scratch.shared_bytes : 0), slice);
        if (buffer->offset_bytes >= FAR_OFFSET_BYTES)
            text_line(emitter->text, "TENON_OWN_BASE(%s);", name);
    } else {
        int64_t alignment = buffer_bytes(buffer) >= emitter->target->vector_bytes ? emitter->target->vector_bytes : 0;
        alignment = buffer->alignment_bytes > alignment ? buffer->alignment_bytes : alignment;
        text_line(emitter->text, "%s%s %s[%" PRId64 "]%s;",
                  alignment ? cx_format(cx, "TENON_ALIGNED(%d) ", (int)alignment) : "", type, name,
                  elements ? elements : 1, emit_initializer(emitter, buffer));
    }
    emit_hints(emitter, buffer);
}

void emit_stmt(Emitter *emitter, const Stmt *stmt)
{
    if (!emit_vector_stmt(emitter, stmt))
        emit_scalar_stmt(emitter, stmt);
}

void emit_scalar_stmt(Emitter *emitter, const Stmt *stmt)
{
    Context *cx = emitter->cx;
    if (emit_simulated_stmt(emitter, stmt) || emit_device_stmt(emitter, stmt))
        return;
    switch (stmt->kind) {
    case STMT_SEQ:
        vec_each (part, stmt->seq)
            emit_stmt(emitter, *part);
        break;
    case STMT_FOR:
        if (stmt->loop.kind == LOOP_VECTOR) {
            emit_vector_loop(emitter, stmt);
        } else if (stmt->loop.kind == LOOP_PARALLEL) {
            emit_parallel_loop(emitter, stmt);
        } else {
            emit_plain_loop(emitter, stmt);
        }
        break;
    case STMT_IF: emit_branch(emitter, stmt); break;
    case STMT_LET: emit_let(emitter, stmt->buffer); break;
    case STMT_STORE: {
        const char *value = emit_scalar(emitter, store_whole_value(cx, &stmt->store)).text;
        text_line(emitter->text, "%s = %s;", emit_scalar(emitter, stmt->store.target).text, value);
        break;
    }
    case STMT_CALL: emit_call(emitter, stmt); break;
    }
}

static void emit_function(Emitter *emitter, const Proc *proc)
{
    Context *cx = emitter->cx;
    NameList params = {0};
    BufferList buffers = {0}, planned = lower_planned_buffers(cx, proc);
    vec_append(cx, &buffers, proc->params);
    vec_append(cx, &buffers, planned);
    for (int i = 0; i < buffers.count; i++) {
        const Buffer *param = buffers.items[i];
        vec_push(cx, &params,
                 cx_format(cx, "%s%s *%s%s", i < proc->input_count ? "const " : "",
                           type_c_name(param->type == TYPE_INDEX && i >= proc->params.count ? emitter->index_type
                                                                                            : param->type),
                           emitter_restrict(emitter, param), emitter_bind(emitter, param, param->name)));
    }
    if (emitter->scratch.shared_bytes || emitter->scratch.thread_bytes)
        vec_push(cx, &params, "uint8_t *restrict scratch");
    vec_each (size, emitter->sizes)
        vec_push(cx, &params,
                 cx_format(cx, "%s %s", type_c_name(emitter->index_type),
                           emitter_bind(emitter, *size, cx_format(cx, "size_%s", (*size)->name))));
    if (emit_has_tile_attributes(emitter, proc->body))
        text_line(emitter->text, "TENON_TILE_ATTRIBUTES");
    text_line(emitter->text, "TENON_KERNEL void %s(%s)", emitter->function_name, text_join(cx, params, ", "));
    text_open(emitter->text, "%s", "");
    vec_each (param, buffers)
        if (!stmt_uses(proc->body, *param))
            text_line(emitter->text, "(void)%s;", emitter_name(emitter, *param));
    vec_each (size, emitter->sizes)
        text_line(emitter->text, "(void)%s;", emitter_name(emitter, *size));
    vec_each (param, buffers)
        emit_hints(emitter, *param);
    emit_device_params(emitter, proc->params);
    emit_stmt(emitter, proc->body);
    text_close(emitter->text);
}

const char *emit_kernel(CFile *file, const Proc *lowered, const char *comment)
{
    Context *cx = file->cx;
    vec_each (call, stmt_find_all(cx, lowered->body, STMT_CALL))
        if (!file->simulates || !((*call)->call.instr->queue || (*call)->call.instr->is_control))
            cfile_use_instr(file, (*call)->call.instr);
    const char *name = cfile_claim_name(file, cx_format(cx, "compute_%s", lowered->name));

    /* 32-bit indices are tried first where they are the machine's own, and kept if every index is proved to fit. */
    for (Type index_type = file->options.target->pointer_bytes < 8 ? TYPE_I32 : TYPE_I64;; index_type = TYPE_I64) {
        Text text = {.cx = cx}, tasks = {.cx = cx};
        Emitter emitter = {.cx = cx,
                           .file = file,
                           .target = file->options.target,
                           .function_name = name,
                           .body = lowered->body,
                           .sizes = proc_open_sizes(cx, lowered),
                           .speculates = lowered->is_speculative,
                           .vector_loops = lowered->vector_loops,
                           .text = &text,
                           .tasks = &tasks,
                           .index_type = index_type,
                           .scratch = lower_scratch_layout(lowered, file->options.target)};
        emit_function(&emitter, lowered);
        if (!emitter.index_too_wide) {
            text_printf(&file->functions, "%s%s%s\n", comment, text_string(&tasks), text_string(&text));
            return name;
        }
    }
}
