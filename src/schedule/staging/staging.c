#include "schedule/staging/staging.h"

#include "ir/walk.h"
#include "schedule/staging/extract.h"

#include <string.h>

/* clang-format off */
#define BUFFER   REQUIRED("buffer", PARAM_BUFFER)
#define STAGE    REQUIRED("stage", PARAM_STAGE)
#define LOOP     REQUIRED("loop", PARAM_LOOP)
#define IN_STAGE OPTIONAL("stage", PARAM_STAGE)
#define AT       OPTIONAL("at", PARAM_LOOP)
#define MEMORY   OPTIONAL("memory", PARAM_WORD)
#define TYPE     OPTIONAL("type", PARAM_WORD)
#define READERS  {"readers", PARAM_STAGE, OCCURS_ANY_TIMES, NULL}

const Primitive staging_primitives[] = {
    {"cache_read", apply_cache_read, 1, {BUFFER, IN_STAGE, AT, MEMORY, TYPE, READERS}},
    {"cache_write", apply_cache_write, 1, {REQUIRED("buffer", PARAM_WORD), IN_STAGE, AT, MEMORY, READERS}},
    {"pack", apply_pack, 1, {BUFFER, {"loops", PARAM_LOOP, OCCURS_REPEATED, NULL}, IN_STAGE, AT, MEMORY, TYPE}},
    {"extract", apply_extract, 1,
     {STAGE, REQUIRED("part", PARAM_INT), {"loops", PARAM_LOOP, OCCURS_ANY_TIMES, NULL}, MEMORY, TYPE}},
    {"reindex", apply_reindex, 1, {BUFFER, STAGE, OPTIONAL("map", PARAM_MAP), MEMORY}},
    {"remap", apply_remap, RESULTS_VARY, {STAGE, REQUIRED("map", PARAM_MAP)}},
    {"pad_einsum", apply_pad_einsum, 0, {STAGE, {"multiples", PARAM_POSITIVE, OCCURS_REPEATED, NULL}}},
    {"pad", apply_pad, 0, {LOOP}},
    {"compute_at", apply_compute_at, 0, {STAGE, LOOP}},
    {"reverse_compute_at", apply_reverse_compute_at, 0, {STAGE, LOOP}},
    {"inline", apply_inline, 0, {STAGE}},
    {"reverse_inline", apply_reverse_inline, 0, {STAGE}},
    {"rfactor", apply_rfactor, 1, {LOOP, OPTIONAL("dimension", PARAM_INT)}},
    {"make_unsigned", apply_make_unsigned, 2, {BUFFER, REQUIRED("stage", PARAM_STAGE)}},
    {"set_scope", apply_set_scope, 0, {BUFFER, REQUIRED("memory", PARAM_WORD)}},
    {"storage_align", apply_storage_align, 0,
     {BUFFER, REQUIRED("dimension", PARAM_INT), REQUIRED("factor", PARAM_POSITIVE), OPTIONAL("offset", PARAM_INT)}},
    {"transform_layout", apply_transform_layout, 1, {BUFFER, REQUIRED("map", PARAM_MAP), OPTIONAL("gaps", PARAM_ANY)}},
    {"rolling_buffer", apply_rolling_buffer, 0, {BUFFER, AT}},
    {"double_buffer", apply_double_buffer, 0, {BUFFER}},
    {"pipeline", apply_pipeline, 0,
     {LOOP, {"phases", PARAM_INT, OCCURS_REPEATED, NULL}, {"order", PARAM_INT, OCCURS_ANY_TIMES, NULL}}},
    {"prefetch", apply_prefetch, 0,
     {BUFFER, LOOP, OPTIONAL("ahead", PARAM_INT), OPTIONAL("spread", PARAM_LOOP), OPTIONAL("line", PARAM_POSITIVE)}},
    {0},
};
/* clang-format on */

Span span_of_uses(const Stmt *sequence, UseList uses)
{
    Span span = {sequence, stmt_count(sequence), -1};
    vec_each (use, uses) {
        int position = sequence_position(sequence, use->stmt);
        span.first = position < span.first ? position : span.first;
        span.last = position > span.last ? position : span.last;
    }
    return span;
}

const Stmt *home_of(Context *cx, const Proc *proc, const Buffer *buffer)
{
    const Stmt *let = stmt_find_let(proc->body, buffer);
    if (!let)
        return NULL;
    StmtList path = stmt_path(cx, proc->body, let);
    const Stmt *parent = path.count > 1 ? path.items[path.count - 2] : let;
    return parent->kind == STMT_SEQ ? parent : let;
}

const Stmt *stmt_remove(Context *cx, const Stmt *root, const Stmt *part)
{
    StmtList path = stmt_path(cx, root, part);
    for (int i = path.count - 2; i >= 0; i--) {
        const Stmt *parent = path.items[i];
        if (parent->kind == STMT_SEQ || (parent->kind == STMT_IF && !stmt_is_empty(parent->branch.otherwise)))
            break;
        part = parent;
    }
    return stmt_replace(cx, root, part, stmt_empty());
}

ExprList guards_around(Context *cx, const Stmt *root, const Stmt *part)
{
    StmtList path = stmt_path(cx, root, part);
    ExprList guards = {0};
    for (int i = 0; i + 1 < path.count; i++) {
        if (path.items[i]->kind != STMT_IF)
            continue;
        const Branch *branch = &path.items[i]->branch;
        bool holds = path.items[i + 1] == branch->then;
        expr_conjuncts(cx, holds ? branch->condition : expr_unary(cx, OP_NOT, branch->condition), &guards);
    }
    return guards;
}

static BufferList outer_buffers(Context *cx, const Stmt *root, bool (*touches)(const Stmt *, const Buffer *))
{
    BufferList found = {0};
    vec_each (buffer, stmt_buffers(cx, root))
        if (touches(root, *buffer) && !stmt_find_let(root, *buffer))
            vec_push(cx, &found, *buffer);
    return found;
}

BufferList inputs_of(Context *cx, const Stmt *root)
{
    return outer_buffers(cx, root, stmt_reads);
}

BufferList outputs_of(Context *cx, const Stmt *root)
{
    return outer_buffers(cx, root, stmt_writes);
}

const Buffer *first_written(const Stmt *root, BufferList buffers, const Buffer *except)
{
    vec_each (buffer, buffers)
        if (*buffer != except && stmt_writes(root, *buffer))
            return *buffer;
    return NULL;
}

const Buffer *first_read(const Expr *expr, BufferList buffers)
{
    vec_each (buffer, buffers)
        if (expr_reads(expr, *buffer))
            return *buffer;
    return NULL;
}

UseList uses_in_stage(Step *step, UseList uses, const char *label)
{
    if (!label)
        return uses;
    Schedule now = *step->schedule;
    now.proc = step->proc;
    UseList found = {0};
    vec_each (use, uses) {
        StmtList path = stmt_path(step->cx, step->proc->body, use->stmt);
        bool is_inside = false;
        vec_each (stmt, path) {
            const char *own = stage_label(step->cx, *stmt);
            is_inside = is_inside || (own && strcmp(own, label) == 0) ||
                        ((*stmt)->label && strcmp(schedule_stage_name(&now, *stmt), label) == 0);
        }
        if (is_inside)
            vec_push(step->cx, &found, *use);
    }
    return found;
}

static UseList uses_by_kind(Context *cx, UseList uses, bool writes)
{
    UseList found = {0};
    vec_each (use, uses)
        if (use->writes == writes)
            vec_push(cx, &found, *use);
    return found;
}

UseList uses_that_write(Context *cx, UseList uses)
{
    return uses_by_kind(cx, uses, true);
}

UseList uses_that_only_read(Context *cx, UseList uses)
{
    return uses_by_kind(cx, uses, false);
}

const Proc *proc_speculating(Context *cx, const Proc *proc)
{
    if (!proc)
        return NULL;
    Proc *marked = cx_copy(cx, proc, sizeof *proc);
    marked->is_speculative = true;
    return marked;
}

bool is_input(const Proc *proc, const Buffer *buffer)
{
    int position = buffers_find(proc->params, buffer);
    return position >= 0 && position < proc->input_count;
}

const Buffer *require_stage_output(Step *step, const Arg *stage)
{
    BufferList outputs = outputs_of(step->cx, stage->stmt);
    if (outputs.count == 1)
        return outputs.items[0];
    step_refuse(step, "%s writes %d buffers, and must write exactly one", stage->text, outputs.count);
    return NULL;
}

const Stmt *require_local(Step *step, const Buffer *buffer, const char *advice)
{
    const Stmt *home = home_of(step->cx, step->proc, buffer);
    if (!home)
        step_refuse(step, "%s is a parameter of the kernel; %s", buffer->name, advice);
    return home;
}

bool require_no_calls(Step *step, UseList uses)
{
    vec_each (use, uses)
        if (use->stmt->kind == STMT_CALL)
            return step_refuse(step, "%s is an operand of %s, which depends on its layout; write the call as loops",
                               use->load->buffer->name, use->stmt->call.instr->meaning->name);
    return true;
}

bool require_wider_type(Step *step, const Arg *arg, const Buffer *buffer, Type *type)
{
    *type = buffer->type;
    if (!arg->text)
        return true;
    if (!type_from_name(arg->text, type) || *type == TYPE_INDEX)
        return step_refuse(step, "%s is not a type of element, as i16 and f32 are", arg->text);
    if (!type_holds_all_of(*type, buffer->type))
        return step_refuse(step, "%s does not hold every value of %s, which is %s", arg->text, buffer->name,
                           type_name(buffer->type));
    return true;
}

bool require_free_passage(Step *step, const Stmt *home, int producer, int consumer, const Stmt *source)
{
    Context *cx = step->cx;
    const Stmt *moved = stmt_at(home, consumer);
    const Stmt *passed = span_stmt(cx, (Span){home, producer, consumer - 1});
    const Buffer *input = first_written(stmt_replace(cx, passed, source, stmt_empty()), inputs_of(cx, moved), NULL);
    if (input)
        return step_refuse(step,
                           stmt_writes(source, input) ? "%s is written again elsewhere"
                                                      : "it also reads %s, which would not be ready yet",
                           input->name);
    BufferList outputs = outputs_of(cx, moved);
    vec_each (output, outputs)
        if (stmt_uses(passed, *output))
            return step_refuse(step, "it writes %s, which the statements before it use", (*output)->name);
    return true;
}

const Stmt *merge_into_producer(Context *cx, const Stmt *home, int producer, int consumer, const Stmt *merged)
{
    const Stmt *lets = stmt_empty();
    for (int i = producer + 1; i < consumer; i++) {
        const Stmt *part = stmt_at(home, i);
        if (part->kind == STMT_LET && stmt_uses(merged, part->buffer))
            lets = stmt_then(cx, lets, part);
        else
            merged = stmt_then(cx, merged, part);
    }
    return span_replace(cx, (Span){home, producer, consumer}, stmt_then(cx, lets, merged));
}
