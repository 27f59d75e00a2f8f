/* A loop that only copies or fills, as one call. */
#include "emit/emitter.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "plan/rules.h"

#include <inttypes.h>

enum { WORD_BYTES = 4, LEAST_UNALIGNED_BYTES = 64, LEAST_BYTES = 32 };

static bool starts_on_word(Emitter *emitter, const Expr *first)
{
    const Buffer *buffer = first->buffer;
    const Expr *bytes = expr_with(emitter->cx, OP_MUL, emit_position(emitter, first), type_bytes(first->type));
    return (buffer->alignment_bytes >= WORD_BYTES || buffer_in(buffer, MEMORY_WORKSPACE)) &&
           expr_is_int(simplify_expr(emitter->cx, emitter->scope, expr_with(emitter->cx, OP_MOD, bytes, WORD_BYTES)),
                       0);
}

static bool steps_by_one(Emitter *emitter, const Stmt *loop, const Expr *element)
{
    Context *cx = emitter->cx;
    const Expr *position =
        simplify_expr(cx, scope_enter_loop(cx, emitter->scope, loop), expr_flat_position(cx, element));
    int64_t stride;
    return !lower_variable_lanes(emitter->target, element->buffer) && !type_is_nibble(element->type) &&
           !expr_find(position, EXPR_LOAD) && linear_stride(cx, position, loop->loop.var, &stride) && stride == 1;
}

/* Its C library copies and fills a byte at a time, which beside custom instructions is much of the work. */
static bool lacks_fast_library(const Target *target)
{
    return target->has_custom_instrs && target->platform == PLATFORM_RISCV;
}

static bool emit_by_words(Emitter *emitter, const Stmt *loop)
{
    Context *cx = emitter->cx;
    const Store *store = &loop->loop.body->store;
    int64_t bytes = loop_constant_extent(cx, loop), byte = 0;
    bool fills = expr_get_int(store->value, &byte);
    if (!lacks_fast_library(emitter->target) || type_bytes(store->target->type) != 1 || bytes < WORD_BYTES ||
        bytes % WORD_BYTES || (!fills && store->value->kind != EXPR_LOAD))
        return false;
    const Expr *sides[2] = {store->target, store->value};
    for (int i = 0; i < 2 - fills; i++) {
        if (!steps_by_one(emitter, loop, sides[i]) || (i && sides[0]->buffer == sides[1]->buffer))
            return false;
        sides[i] = expr_replace(cx, sides[i], loop->loop.var, loop->loop.begin);
        if (!starts_on_word(emitter, sides[i]))
            return false;
    }
    if (fills)
        text_line(emitter->text, "tenon_fill_words(%s, 0x%08" PRIx32 "u, %" PRId64 ");",
                  emit_address(emitter, sides[0]), (uint32_t)(uint8_t)byte * 0x01010101U, bytes / WORD_BYTES);
    else
        text_line(emitter->text, "tenon_copy_words(%s, %s, %" PRId64 ");", emit_address(emitter, sides[0]),
                  emit_address(emitter, sides[1]), bytes / WORD_BYTES);
    return emitter->file->moves_words = true;
}

/* A CPU that stages data for its accelerator moves words at any address, as compilers do for a short memcpy. */
static bool moves_short_runs(const Target *target, const Expr *const sides[2], int64_t bytes)
{
    const Memory *staging = device_staging_memory(target->device);
    bool are_apart = false;
    for (int i = 0; staging && i < 2; i++)
        are_apart |= buffer_in(sides[i]->buffer, MEMORY_STACK) || buffer_in(sides[i]->buffer, staging->name);
    return bytes > 1 && are_apart;
}

/* Compilers leave a copy as a loop over single elements where the two sides may share memory. */
bool emit_copy(Emitter *emitter, const Stmt *loop)
{
    Context *cx = emitter->cx;
    const Stmt *store = loop->loop.body;
    if (emitter->vectors || store->kind != STMT_STORE || store->store.updates)
        return false;
    if (emit_by_words(emitter, loop))
        return true;
    if (store->store.value->kind != EXPR_LOAD)
        return false;
    const Expr *sides[2] = {store->store.target, store->store.value};
    int64_t bytes = loop_constant_extent(cx, loop) * type_bytes(sides[0]->type);
    bool is_short = bytes < LEAST_BYTES;
    if ((is_short && !moves_short_runs(emitter->target, sides, bytes)) || sides[0]->buffer == sides[1]->buffer ||
        sides[0]->type == TYPE_INDEX)
        return false;
    const char *addresses[2];
    bool is_own = lacks_fast_library(emitter->target);
    for (int i = 0; i < 2; i++) {
        if (!steps_by_one(emitter, loop, sides[i]))
            return false;
        const Expr *first = expr_replace(cx, sides[i], loop->loop.var, loop->loop.begin);
        addresses[i] = emit_address(emitter, first);
        /* Newlib moves words only if both sides are aligned, which rows of pixels with three channels seldom are. */
        is_own |= emitter->target->platform == PLATFORM_CORTEX_M && bytes >= LEAST_UNALIGNED_BYTES &&
                  buffer_in(first->buffer, MEMORY_WORKSPACE) && type_bytes(first->type) == 1 &&
                  !starts_on_word(emitter, first);
    }
    *(is_own ? &emitter->file->moves_words : &emitter->file->uses_string_h) = true;
    text_line(emitter->text, "%s(%s, %s, %" PRId64 ");",
              is_own     ? "tenon_copy_bytes"
              : is_short ? "memcpy"
                         : "memmove",
              addresses[0], addresses[1], bytes);
    return true;
}

/* A loop that copies the bytes that are equal goes straight to the next that is not. */
bool emit_skip(Emitter *emitter, const Stmt *loop, const char *var, Code end)
{
    const Stmt *branch = loop->loop.body;
    if (emitter->vectors || !stmt_copies_if_equal(branch) || loop_constant_extent(emitter->cx, loop) < LEAST_BYTES)
        return false;
    const Expr *const *compared = branch->branch.condition->args, *target = branch->branch.then->store.target;
    if (!steps_by_one(emitter, loop, target) || !steps_by_one(emitter, loop, compared[0]) ||
        !steps_by_one(emitter, loop, compared[1]))
        return false;
    const Scope *scope = emitter->scope;
    emitter->scope = scope_enter_loop(emitter->cx, scope, loop);
    emitter->file->copies_equal_bytes = true;
    text_line(emitter->text, "%s += (%s)tenon_copy_equal(%s, %s, %s, %s - %s);", var, type_c_name(emitter->index_type),
              emit_address(emitter, target), emit_address(emitter, compared[0]), emit_address(emitter, compared[1]),
              end.text, var);
    text_line(emitter->text, "if (%s == %s) break;", var, end.text);
    emit_block(emitter, branch, 1);
    emitter->scope = scope;
    return true;
}
