/* What the C compiler is told about a buffer, or kept from seeing, where the buffer is declared. */
#include "emit/emitter.h"

#include "ir/walk.h"

enum { WORD_BYTES = 4, REGISTERS_BYTES = 64 };

typedef struct Accesses {
    bool read_whole, stored_whole; /* by a vector or an instruction; by the target's own helper */
    bool stored_otherwise;
    ExprList fixed_elements; /* that scalar stores name */
} Accesses;

static void survey(Emitter *emitter, const Stmt *stmt, const Buffer *buffer, Accesses *found)
{
    const VectorLoop *loop = emitter->vector_loops ? map_get(emitter->vector_loops, stmt) : NULL;
    found->read_whole |= (loop || stmt->kind == STMT_CALL) && stmt_reads(stmt, buffer);
    if (loop && loop->steps.count) {
        vec_each (step, loop->steps) {
            bool is_own =
                step->kind == STEP_STORE && helper_own_body(emitter->cx, emitter->target, step->value->helper);
            *(is_own ? &found->stored_whole : &found->stored_otherwise) |= stmt_writes(step->stmt, buffer);
        }
        return;
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        survey(emitter, stmt_child(stmt, i), buffer, found);
    if (stmt_child_count(stmt) || !stmt_writes(stmt, buffer))
        return;
    found->stored_otherwise = true;
    if (stmt->kind == STMT_STORE && buffer_bytes(buffer) <= REGISTERS_BYTES &&
        !expr_find(stmt->store.target, EXPR_VAR) && exprs_find(found->fixed_elements, stmt->store.target) < 0)
        vec_push(emitter->cx, &found->fixed_elements, stmt->store.target);
}

/* A speculative kernel may read elements that nothing wrote. In registers, zeros that no result needs cost nothing. */
const char *emit_initializer(Emitter *emitter, const Buffer *array)
{
    if (!emitter->speculates || buffer_bytes(array) > REGISTERS_BYTES)
        return "";
    Accesses found = {0};
    survey(emitter, emitter->body, array, &found);
    return !found.stored_whole && found.fixed_elements.count < buffer_elements(array) ? " = {0}" : "";
}

static void hide_address(Emitter *emitter, const Buffer *buffer, Map *names, const char *suffix)
{
    const char *own = emitter_name(emitter, buffer);
    const char *name = emitter_bind(emitter, NULL, cx_format(emitter->cx, "%s_%s", own, suffix));
    map_put(emitter->cx, names, buffer, name);
    text_line(emitter->text, "%s *%s = %s;", type_c_name(buffer->type), name, own);
    text_line(emitter->text, "TENON_OWN_BASE(%s);", name);
}

void emit_hints(Emitter *emitter, const Buffer *buffer)
{
    const Target *target = emitter->target;
    const char *name = emitter_name(emitter, buffer);
    if (emitter->speculates && buffer_in(buffer, MEMORY_STACK) && buffer_bytes(buffer) > REGISTERS_BYTES)
        text_line(emitter->text, "TENON_ANY_VALUES(%s);", name);

    bool needs_words = !target->vector_bytes && (!target->device || target->has_custom_instrs) &&
                       target->alignment_bytes >= WORD_BYTES;
    if (!(needs_words || target->hides_addresses) || type_bytes(buffer->type) >= WORD_BYTES ||
        buffer_in(buffer, MEMORY_REGISTER))
        return;
    Accesses found = {0};
    survey(emitter, emitter->body, buffer, &found);
    /* Else an instruction's operands are loaded byte by byte, where unaligned accesses are forbidden. */
    if (needs_words && found.read_whole &&
        (buffer_in(buffer, MEMORY_WORKSPACE) || map_get(&emitter->file->constants, buffer) ||
         (!buffer->memory && buffer->alignment_bytes >= WORD_BYTES)))
        text_line(emitter->text, "%s = TENON_KNOWN_ALIGNED(%s, %d);", name, name, WORD_BYTES);
    /* A compiler that mistakes the size of an access must not see how far it lies from those of other kinds. */
    if (target->hides_addresses && found.read_whole && (found.stored_whole || found.stored_otherwise))
        hide_address(emitter, buffer, &emitter->read_names, "read");
    if (target->hides_addresses && found.stored_whole && (found.stored_otherwise || stmt_reads(emitter->body, buffer)))
        hide_address(emitter, buffer, &emitter->store_names, "stored");
}

const char *emitter_pointer(const Emitter *emitter, const Buffer *buffer, bool to_store)
{
    const char *name =
        emitter->in_parallel ? NULL : map_get(to_store ? &emitter->store_names : &emitter->read_names, buffer);
    return name ? name : emitter_name(emitter, buffer);
}
