/* Once the two nests are the same: what the real instruction demands of its arguments, beyond its meaning. */
#include "schedule/matching/match_search.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <string.h>

static const char *instr_name(const Search *search)
{
    return search->instr->meaning->name;
}

static bool proves(const Search *search, const Decided *decided, const Expr *condition)
{
    vec_each (binding, decided->bindings)
        if (!binding->position)
            condition =
                expr_replace(search->cx, condition, expr_load(search->cx, binding->operand, NULL), binding->argument);
    condition = canonical_index(search->cx, decided->scope, expr_substitute(search->cx, condition, &decided->sizes));
    return exprs_find(search->guards, condition) >= 0 || simplify_proves(search->cx, decided->scope, condition);
}

/* The stride of a dimension with one element is free: it gets the length of a row of the kernel's buffer. */
static void decide_free_strides(Search *search, Decided *decided, const Binding *binding)
{
    const Buffer *operand = binding->operand, *buffer = binding->argument->buffer;
    for (int i = 0; i < operand->rank; i++) {
        const Expr *stride = operand->strides[i];
        if (stride && stride->kind == EXPR_VAR && exprs_find(decided->sizes.from, stride) < 0)
            substitution_add(search->cx, &decided->sizes, stride,
                             buffer->rank ? buffer->shape[buffer->rank - 1] : expr_index(search->cx, 1));
    }
}

static bool check_sizes(Search *search, const Decided *decided)
{
    Context *cx = search->cx;
    vec_each (size, search->instr->meaning->sizes) {
        if (exprs_find(decided->sizes.from, *size) < 0)
            return DIFFER(search, decided, "nothing in the nest decides the size %s of %s", (*size)->name,
                          instr_name(search));
        if (!proves(search, decided, expr_with(cx, OP_GE, *size, 1)))
            return DIFFER(search, decided, "%s of %s would be %s, but sizes and strides are at least 1", (*size)->name,
                          instr_name(search), print_expr(cx, expr_substitute(cx, *size, &decided->sizes)));
    }
    vec_each (condition, conjuncts_of(cx, search->instr->precondition)) {
        if (proves(search, decided, *condition))
            continue;
        Text values = {.cx = cx};
        for (int i = 0; i < decided->sizes.from.count; i++) {
            if (expr_contains(*condition, decided->sizes.from.items[i]))
                text_printf(&values, "%s %s is %s", values.length ? " and" : ", but here",
                            decided->sizes.from.items[i]->name, print_expr(cx, decided->sizes.to.items[i]));
        }
        return DIFFER(search, decided, "%s needs %s%s", instr_name(search), print_expr(cx, *condition),
                      text_string(&values));
    }
    return true;
}

static bool is_main_memory(const char *memory)
{
    return !memory || !strcmp(memory, MEMORY_STACK) || !strcmp(memory, MEMORY_WORKSPACE);
}

static bool memory_suits(const Search *search, const Buffer *operand, const Buffer *buffer)
{
    if (!operand->memory)
        return is_main_memory(buffer->memory);
    if (!buffer->memory && buffer_in(operand, MEMORY_REGISTER))
        return buffers_find(search->options.params, buffer) < 0;
    return buffer_in(buffer, operand->memory);
}

static bool starts_at_multiple(const Search *search, const Decided *decided, const Binding *binding, int64_t elements)
{
    const Expr *remainder = expr_with(search->cx, OP_MOD, binding->position, elements);
    return expr_is_int(simplify_expr(search->cx, decided->scope, remainder), 0);
}

static bool check_place(Search *search, const Decided *decided, const Binding *binding)
{
    Context *cx = search->cx;
    const Buffer *operand = binding->operand, *buffer = binding->argument->buffer;
    bool is_param = buffers_find(search->options.params, buffer) >= 0;
    if (!memory_suits(search, operand, buffer))
        return DIFFER(search, decided, "the memory differs: %s is in %s, but %s of %s is in %s; %s", buffer->name,
                      buffer->memory ? buffer->memory : "main memory", operand->name, instr_name(search),
                      operand->memory ? operand->memory : "main memory",
                      is_param ? "stage it with cache_read or cache_write" : "choose its memory with set_scope");
    if (operand->within && (!buffer->within || buffer->within > operand->within))
        return DIFFER(search, decided, "the range differs: %s of %s is `within %d`, and %s is not declared so",
                      operand->name, instr_name(search), operand->within, buffer->name);
    int64_t lanes = buffer_elements(operand);
    if (buffer_in(operand, MEMORY_REGISTER) && lanes > 1 && !starts_at_multiple(search, decided, binding, lanes))
        return DIFFER(search, decided, "the alignment differs: %s of %s is a whole register, but %s may be within one",
                      operand->name, instr_name(search), print_expr(cx, binding->argument));
    int element_bytes = type_bytes(operand->type), needed = operand->alignment_bytes;
    if (needed <= element_bytes)
        return true;
    /* For an accelerator, lowering checks the addresses once it has chosen them. */
    if (buffer->alignment_bytes < needed && !search->instr->queue && (is_param || !search->options.aligns_local))
        return DIFFER(search, decided, "the alignment differs: %s of %s needs %d bytes, but %s has only %d%s",
                      operand->name, instr_name(search), needed, buffer->name,
                      buffer->alignment_bytes ? buffer->alignment_bytes : element_bytes,
                      is_param ? "; stage it with cache_read or cache_write" : "");
    return starts_at_multiple(search, decided, binding, needed / element_bytes) ||
           DIFFER(search, decided, "the alignment differs: %s of %s needs %d bytes, which %s may not have",
                  operand->name, instr_name(search), needed, print_expr(cx, binding->argument));
}

static bool lies_before(const Search *search, const Decided *decided, const Binding *first, const Binding *second)
{
    const Expr *end = expr_add(search->cx, first->position, operand_span(search->cx, first->operand));
    return proves(search, decided, expr_binary(search->cx, OP_LE, end, second->position));
}

/* The real instruction may read and write in any order, so what it writes must be its own. */
static bool check_overlap(Search *search, const Decided *decided, const Binding *written)
{
    const Buffer *buffer = written->argument->buffer;
    if (!proves(search, decided, operand_is_spread_out(search->cx, written->operand)))
        return DIFFER(search, decided, "the rows of %s, which %s writes, may overlap in %s", written->operand->name,
                      instr_name(search), buffer->name);
    vec_each (other, decided->bindings) {
        if (other != written && other->position && other->argument->buffer == buffer &&
            !lies_before(search, decided, written, other) && !lies_before(search, decided, other, written))
            return DIFFER(search, decided,
                          "%s, which %s writes, may overlap %s: they start at %s and %s; copy one with cache_read",
                          written->operand->name, instr_name(search), other->operand->name,
                          print_expr(search->cx, written->argument), print_expr(search->cx, other->argument));
    }
    return true;
}

static bool check_operand(Search *search, const Decided *decided, const Binding *binding)
{
    const Buffer *buffer = binding->argument->buffer;
    if (stmt_find_let(search->subject, buffer))
        return DIFFER(search, decided, "%s exists only within the nest, so it cannot be %s of %s", buffer->name,
                      binding->operand->name, instr_name(search));
    return check_place(search, decided, binding) &&
           (!stmt_writes(search->instr->meaning->body, binding->operand) || check_overlap(search, decided, binding));
}

bool match_call(Search *search, Decided decided)
{
    Context *cx = search->cx;
    const Proc *meaning = search->instr->meaning;
    vec_each (operand, meaning->params) {
        const Binding *binding = find_binding(&decided, *operand);
        if (!binding)
            return DIFFER(search, &decided, "nothing in the nest decides the operand %s of %s", (*operand)->name,
                          meaning->name);
        if (binding->position)
            decide_free_strides(search, &decided, binding);
    }
    if (!check_sizes(search, &decided))
        return false;
    ExprList args = {0};
    vec_each (operand, meaning->params) {
        const Binding *binding = find_binding(&decided, *operand);
        decided.goals_met++;
        if (binding->position && !check_operand(search, &decided, binding))
            return false;
        vec_push(cx, &args, binding->argument);
    }
    vec_each (size, meaning->sizes)
        vec_push(cx, &args, expr_substitute(cx, *size, &decided.sizes));
    search->call = stmt_call(cx, search->instr, args);
    return true;
}
