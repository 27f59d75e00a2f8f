/* Blocks. Their iterators are replaced by what they are bound to, and their name labels what they hold. `T.init` means
 * "when every reduction iterator is at its start", and is folded into one statement wherever that says the same:
 *
 *     for k in range(64):
 *         with T.block("y"):
 *             vk = T.axis.reduce(64, k)                 for k < 64 {
 *             with T.init():                    =>        y[0] = b[0] + sum[k](x[k])
 *                 y[0] = b[0]                           }
 *             y[0] = y[0] + x[vk] */
#include "script/reader.h"

#include "analysis/prove.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "syntax/lexer.h"

#include <string.h>

typedef struct BlockParts {
    const Expr *predicate;
    const Expr *at_start;        /* of all the reduction iterators */
    ExprList reduced, unreduced; /* what the two kinds of iterator are bound to */
    bool has_plain_bindings;     /* each reduction iterator is a loop's variable, with that loop's start */
    StmtList kept;               /* computes the iterators that are bound to data */
    const Stmt *init;
    StmtList body;
} BlockParts;

static const Loop *loop_of(const Reader *reader, const Expr *var)
{
    vec_each (loop, reader->loops)
        if (loop->var == var)
            return loop;
    return NULL;
}

static void bind_iterator(Reader *reader, BlockParts *parts, const Node *name, const Expr *value,
                          const Expr *maybe_start)
{
    Context *cx = reader->cx;
    if (expr_find(value, EXPR_LOAD))
        value = reader_keep_value(reader, name->text, value, &parts->kept);
    const Expr *index = reader_as_index(reader, value);
    reader_bind(reader, name, (Meaning){.kind = MEANS_VALUE, .value = value});
    vec_push(cx, maybe_start ? &parts->reduced : &parts->unreduced, index);
    if (!maybe_start)
        return;
    parts->at_start = expr_and(cx, parts->at_start, expr_binary(cx, OP_EQ, index, maybe_start));
    parts->has_plain_bindings &= loop_of(reader, index) && loop_of(reader, index)->begin == maybe_start;
}

static void read_remap(Reader *reader, BlockParts *parts, const Node *target, const Node *call)
{
    const Node *given[3];
    if (!read_arguments(reader, call, "kinds bindings dtype?", given))
        return;
    const char *kinds = read_string(reader, given[0]);
    NodeList names = target->kind == NODE_LIST ? target->parts : (NodeList){&target, 1, 0},
             loops = read_list(reader, given[1]);
    if (strspn(kinds, "SR") != strlen(kinds))
        reader_refuse(reader, given[0], "each kind must be S or R");
    if (strlen(kinds) != (size_t)names.count || loops.count != names.count)
        reader_refuse(reader, call, "there are %d names, %zu kinds and %d loops", names.count, strlen(kinds),
                      loops.count);
    ExprList values = {0};
    vec_each (loop, loops)
        vec_push(reader->cx, &values, read_value(reader, *loop));
    for (int i = 0; i < values.count && !reader->cx->failed; i++) {
        const Loop *loop = loop_of(reader, reader_as_index(reader, values.items[i]));
        if (kinds[i] == 'R' && !loop)
            reader_refuse(reader, loops.items[i], "`T.axis.remap` needs a loop's variable; use `T.axis.reduce`");
        bind_iterator(reader, parts, names.items[i], values.items[i], kinds[i] == 'R' && loop ? loop->begin : NULL);
    }
}

static void read_axis(Reader *reader, BlockParts *parts, const Node *name, const Node *call)
{
    const Node *given[3];
    if (!read_arguments(reader, call, "dom binding dtype?", given))
        return;
    NodeList domain = reader_calls(reader, given[0], "Range")
                          ? (NodeList){given[0]->parts.items + 1, given[0]->parts.count - 1, 0}
                          : read_list(reader, given[0]);
    const Expr *start = domain.count == 2 ? read_index(reader, domain.items[0]) : expr_index(reader->cx, 0);
    bind_iterator(reader, parts, name, read_value(reader, given[1]),
                  reader_calls(reader, call, "axis.reduce axis.R") ? start : NULL);
}

static void note_regions(Reader *reader, const Node *call, NodeList *regions)
{
    for (int i = 1; i < call->parts.count; i++)
        vec_append(reader->cx, regions, read_list(reader, call->parts.items[i]));
}

static void read_block_line(Reader *reader, BlockParts *parts, const Node *line)
{
    const Node *given[1], *value = line->kind == NODE_ASSIGN && line->parts.items[2] ? line->parts.items[2] : line;
    if (value != line && reader_calls(reader, value, "axis.remap")) {
        read_remap(reader, parts, line->parts.items[0], value);
    } else if (value != line &&
               reader_calls(reader, value, "axis.spatial axis.S axis.reduce axis.R axis.scan axis.opaque")) {
        read_axis(reader, parts, line->parts.items[0], value);
    } else if (reader_calls(reader, line, "where") && read_arguments(reader, line, "predicate", given)) {
        const Expr *condition = reader_convert(reader, TYPE_BOOL, read_value(reader, given[0]));
        parts->predicate = expr_and(reader->cx, parts->predicate, condition);
        reader->scope = scope_assume(reader->cx, reader->scope, condition, true);
    } else if (reader_calls(reader, line, "reads writes")) {
        note_regions(reader, line,
                     reader_calls(reader, line, "reads") ? &reader->block->reads : &reader->block->writes);
    } else if (line->kind == NODE_WITH && reader_calls(reader, line->parts.items[0], "init")) {
        if (parts->init)
            reader_refuse(reader, line, "this block already has its `T.init`");
        const char *name = reader->block->name;
        reader->block->name = name ? cx_format(reader->cx, "%s_init", name) : NULL;
        parts->init = read_body(reader, line->parts.items[2]);
        reader->block->name = name;
    } else {
        read_statement(reader, line, &parts->body);
    }
}

/* The one statement for the block's initial value and update, or NULL if they have another form. */
static const Stmt *fold_reduction(Reader *reader, const BlockParts *parts, const Stmt *update,
                                  const Expr **first_iteration)
{
    Context *cx = reader->cx;
    const Stmt *init = parts->init;
    if (init->kind != STMT_STORE || update->kind != STMT_STORE || !update->store.updates || init->store.updates ||
        init->store.target != update->store.target || expr_reads(init->store.value, init->store.target->buffer))
        return NULL;
    ExprList over = {0};
    vec_each (loop, reader->loops) {
        bool reduces = false, selects = expr_contains(update->store.target, loop->var);
        vec_each (binding, parts->reduced)
            reduces |= expr_contains(*binding, loop->var);
        vec_each (binding, parts->unreduced)
            selects |= expr_contains(*binding, loop->var);
        bool runs_once = expr_is_int(loop->begin, 0) && expr_is_int(loop->end, 1);
        if (reduces ? selects : over.count && !selects && !runs_once)
            return NULL;
        if (!reduces && (selects || !over.count))
            continue;
        vec_push(cx, &over, loop->var);
        *first_iteration = expr_and(cx, *first_iteration, expr_binary(cx, OP_EQ, loop->var, loop->begin));
    }
    Op op = update->store.op;
    const Expr *total = expr_reduce(cx, op, update->store.value, over.items, over.count), *initial = init->store.value;
    bool is_identity = initial == expr_const(cx, total->type, op_identity(op, total->type)) ||
                       (op == OP_ADD && initial == expr_int(cx, total->type, 0));
    cx->blame = update->location;
    const Stmt *store = stmt_store(cx, update->store.target, is_identity ? total : expr_binary(cx, op, initial, total));
    return cx->failed ? NULL : stmt_labelled(cx, store, update->label);
}

/* `v: T.float32 = y[i] + x[k]` and then `y[i] = v`, as one update. */
static const Stmt *without_scalar(Context *cx, const Stmt *body)
{
    if (stmt_count(body) != 3 || stmt_at(body, 0)->kind != STMT_LET)
        return body;
    const Stmt *first = stmt_at(body, 1), *second = stmt_at(body, 2);
    if (first->kind != STMT_STORE || second->kind != STMT_STORE || first->store.updates || second->store.updates ||
        first->store.target->buffer != stmt_at(body, 0)->buffer || second->store.value != first->store.target)
        return body;
    return stmt_labelled(cx, stmt_store(cx, second->store.target, first->store.value), second->label);
}

static const Stmt *with_init(Reader *reader, const BlockParts *parts)
{
    Context *cx = reader->cx;
    StmtList spelt_out = {0};
    int lets = 0;
    for (; lets < parts->body.count && parts->body.items[lets]->kind == STMT_LET; lets++)
        vec_push(cx, &spelt_out, parts->body.items[lets]);
    vec_push(cx, &spelt_out, stmt_guard(cx, parts->at_start, parts->init));
    for (int i = lets; i < parts->body.count; i++)
        vec_push(cx, &spelt_out, parts->body.items[i]);
    const Expr *first_iteration = expr_bool(cx, true);
    Candidate candidate = {.spelt_out = stmt_seq(cx, spelt_out), .starts_once = first_iteration};
    candidate.reduction =
        fold_reduction(reader, parts, without_scalar(cx, stmt_seq(cx, parts->body)), &first_iteration);
    if (!candidate.reduction)
        return candidate.spelt_out;
    if (!parts->has_plain_bindings) {
        const Expr *both = expr_and(cx, parts->at_start, first_iteration);
        const Expr *either = expr_binary(cx, OP_OR, parts->at_start, first_iteration);
        candidate.starts_once = expr_binary(cx, OP_OR, both, expr_unary(cx, OP_NOT, either));
    }
    if (reader->candidates.count >= MAX_REDUCTIONS)
        cx_fail(cx, "a function may have at most %d reductions; use loops, or split it", MAX_REDUCTIONS);
    vec_push(cx, &reader->candidates, candidate);
    return candidate.reduction;
}

void block_note_load(Reader *reader, const Node *indexed)
{
    if (!reader->block)
        return;
    NodeList *loads = &reader->block->loads;
    vec_push(reader->cx, loads, indexed);
    int at = loads->count - 1;
    for (; at > 0 && loads->items[at - 1]->location.offset_bytes > indexed->location.offset_bytes; at--)
        loads->items[at] = loads->items[at - 1];
    loads->items[at] = indexed;
}

const Storage *region_storage(const Reader *reader, const Node *region)
{
    const Meaning *meaning = reader_find(reader, region->kind == NODE_INDEX ? region->parts.items[0] : region);
    return meaning && meaning->kind == MEANS_VIEW ? meaning->view->storage : NULL;
}

/* With `maybe_body`, each buffer once, and only if the body still reads it. */
static NameList buffers_named(Reader *reader, NodeList regions, const Stmt *maybe_body)
{
    NameList names = {0};
    vec_each (region, regions) {
        const Storage *storage = region_storage(reader, *region);
        const Buffer *buffer = storage ? storage->buffer : NULL;
        if (buffer && (!maybe_body || (names_find(names, buffer->name) < 0 && stmt_reads(maybe_body, buffer))))
            vec_push(reader->cx, &names, buffer->name);
    }
    return names;
}

const Stmt *block_of(Context *cx, const Stmt *body, const char *name)
{
    bool is_nest = body->kind == STMT_FOR && !body->label;
    return stmt_labelled(cx, is_nest ? body : stmt_loop(cx, expr_var(cx, "unit"), expr_index(cx, 1), body), name);
}

const Stmt *read_block(Reader *reader, const Node *with)
{
    Context *cx = reader->cx;
    const Node *given[2];
    if (!read_arguments(reader, with->parts.items[0], "name? no_realize?", given))
        return stmt_empty();
    const char *name = given[0] ? read_string(reader, given[0]) : "";
    Block block = {.name = *name && strcmp(name, "root") != 0 ? lexer_valid_name(cx, name) : NULL},
          *outer = reader->block;
    BlockParts parts = {.predicate = expr_bool(cx, true), .at_start = expr_bool(cx, true), .has_plain_bindings = true};
    int name_count = reader->names.count;
    const Scope *scope = reader->scope;
    reader->block = &block;
    vec_each (line, with->parts.items[2]->parts)
        if (!cx->failed)
            read_block_line(reader, &parts, *line);
    const Stmt *body = parts.init && !cx->failed ? with_init(reader, &parts) : stmt_seq(cx, parts.body);
    if (block.name && !cx->failed) {
        NameList reads =
            block.reads.count ? buffers_named(reader, block.reads, NULL) : buffers_named(reader, block.loads, body);
        vec_push(cx, &reader->blocks, (ScriptBlock){block.name, reads, buffers_named(reader, block.writes, NULL)});
    }
    if (block.name && block.has_children && !stmt_is_empty(body))
        body = block_of(cx, body, block.name);
    if (outer)
        outer->has_children = true;
    reader->block = outer;
    reader->names.count = name_count;
    reader->scope = scope;
    return stmt_guard(cx, parts.predicate, stmt_then(cx, stmt_seq(cx, parts.kept), body));
}

static bool can_stay_folded(Context *cx, const Proc *proc, const Candidate *candidate)
{
    const Stmt *store = candidate->reduction;
    if (!expr_is_int(candidate->starts_once, 1) && counterexample_at(cx, proc, store, candidate->starts_once))
        return false;
    if (reduction_of(store))
        reduction_check(cx, reduction_outermost_loop(cx, proc->body, store), store);
    return !cx_take_refusal(cx);
}

/* Whether a reduction can be one statement depends on what else its loops hold, which is known only now. */
const Proc *settle_reductions(Reader *reader, const Proc *proc)
{
    Context *cx = reader->cx;
    vec_each (candidate, reader->candidates)
        if (!cx->failed && stmt_contains(proc->body, candidate->reduction) && !can_stay_folded(cx, proc, candidate))
            proc = proc_with_body(cx, proc, stmt_replace(cx, proc->body, candidate->reduction, candidate->spelt_out));
    return proc;
}
