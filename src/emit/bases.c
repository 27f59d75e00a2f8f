/* In an innermost loop, reads that lie within the target's `reach_bytes` of each other share a pointer:
 *
 *     f(&x[h * 64], &x[h * 64 + 16])    =>    const int8_t *x_near = &x[h * 64];  f(&x_near[0], &x_near[16])
 *
 * GCC treats the address in an intrinsic or in assembly as a value of its own. It computes each apart, or before the
 * loop, and then has to keep them all on the stack. */
#include "emit/emitter.h"

#include "ir/linear.h"
#include "ir/walk.h"

#include <string.h>

enum { MOST_BASES = 12 };

struct Base {
    const Buffer *buffer;
    const Expr *origin; /* the part of the position that is no constant */
    Range offsets;
    const Stmt *first_reader;
    const char *name; /* NULL until it is declared */
};

typedef struct Survey {
    Emitter *emitter;
    const Stmt *reader;
    BaseList bases;
} Survey;

static bool holds_several_sums(const Emitter *emitter, const Stmt *body)
{
    StmtList calls = stmt_find_all(emitter->cx, body, STMT_CALL);
    for (int i = 1; i < calls.count; i++) {
        const Stmt *call = calls.items[i], *earlier = calls.items[i - 1];
        if (call->call.instr != earlier->call.instr ||
            !map_get_name(&emitter->target->accumulators, call->call.instr->meaning->name))
            continue;
        const Expr *sums = call->call.args.items[0], *others = earlier->call.args.items[0];
        if (sums->buffer == others->buffer && sums != others)
            return true;
    }
    return false;
}

/* A description may define them, for the kernels that hold several `accumulators` of one instruction. */
bool emit_has_tile_attributes(const Emitter *emitter, const Stmt *body)
{
    vec_each (declaration, emitter->target->declarations)
        if (strstr(*declaration, "#define TENON_TILE_ATTRIBUTES"))
            return holds_several_sums(emitter, body);
    return false;
}

static const Expr *origin_of(Context *cx, const Expr *position, int64_t *offset)
{
    Linear sum = linear_of(cx, position);
    *offset = sum.constant;
    sum.constant = 0;
    return linear_expr(cx, sum);
}

static int64_t reach_elems(const Emitter *emitter, const Buffer *buffer)
{
    return emitter->target->reach_bytes / type_bytes(buffer->type);
}

static void note_read(Survey *survey, const Buffer *buffer, const Expr *position)
{
    Emitter *emitter = survey->emitter;
    if (type_bytes(buffer->type) >= type_bytes(TYPE_I32) || type_is_nibble(buffer->type) ||
        expr_find(position, EXPR_LOAD) || (buffer->memory && !buffer_in(buffer, MEMORY_WORKSPACE)) ||
        (survey->reader->kind == STMT_CALL && map_get(&emitter->file->constants, buffer)))
        return;
    int64_t offset;
    const Expr *origin = origin_of(emitter->cx, position, &offset);
    vec_each (base, survey->bases) {
        Range both = {int64_min(base->offsets.min, offset), int64_max(base->offsets.max, offset)};
        if (base->buffer == buffer && base->origin == origin &&
            both.max - both.min <= 2 * reach_elems(emitter, buffer)) {
            base->offsets = both;
            return;
        }
    }
    vec_push(emitter->cx, &survey->bases, ((Base){buffer, origin, {offset, offset}, survey->reader, NULL}));
}

static void survey_vector(Survey *survey, const Vector *vector)
{
    if (vector->kind == VECTOR_SOURCE)
        note_read(survey, vector->buffer, vector->expr);
    for (int i = 0; i < vector->count; i++)
        if (!vector->args[i]->is_named)
            survey_vector(survey, vector->args[i]);
}

/* False unless it is straight code. */
static bool survey_stmt(Survey *survey, const Stmt *stmt)
{
    Emitter *emitter = survey->emitter;
    const VectorLoop *loop = emitter->vector_loops ? map_get(emitter->vector_loops, stmt) : NULL;
    survey->reader = stmt;
    for (int i = 0; loop && i < loop->steps.count; i++)
        if (loop->steps.items[i].kind == STEP_ASSIGN)
            survey_vector(survey, loop->steps.items[i].value);
    for (int i = 0; stmt->kind == STMT_CALL && i < stmt->call.instr->meaning->params.count; i++) {
        const Instr *instr = stmt->call.instr;
        const Expr *arg = stmt->call.args.items[i];
        if (!instr_takes_value(instr, i) && !stmt_writes(instr->meaning->body, instr->meaning->params.items[i]))
            note_read(survey, arg->buffer, emit_position(emitter, arg));
    }
    return loop || !stmt_child_count(stmt);
}

/* A compiler does well by itself with one pointer of an instruction that moves with the loop, and with one set of sums
 * from vectors, which leaves it registers to spare. */
static bool is_worth_a_pointer(const Survey *survey, const Base *base, const Stmt *loop)
{
    bool has_others = base->first_reader->kind != STMT_CALL;
    if (!has_others && survey->emitter->target->vector_bytes && !holds_several_sums(survey->emitter, loop))
        return false;
    vec_each (other, survey->bases)
        has_others |= other != base && other->buffer == base->buffer;
    return base->offsets.min < base->offsets.max && !stmt_writes(loop, base->buffer) &&
           (has_others || !expr_contains(base->origin, loop->loop.var));
}

static int64_t centre_of(const Emitter *emitter, const Base *base)
{
    return int64_max(base->offsets.min, base->offsets.max - reach_elems(emitter, base->buffer) / 4 * 4);
}

static void declare(Emitter *emitter, Base *base)
{
    Context *cx = emitter->cx;
    const Expr *position =
        linear_expr(cx, linear_of(cx, expr_with(cx, OP_ADD, base->origin, centre_of(emitter, base))));
    Code address =
        emit_element_address(emitter, emitter_pointer(emitter, base->buffer, false), base->buffer->type, position);
    base->name = emitter_bind(emitter, NULL, cx_format(cx, "%s_near", emitter_name(emitter, base->buffer)));
    text_line(emitter->text, "const %s *%s = %s;", type_c_name(base->buffer->type), base->name, address.text);
    text_line(emitter->text, "TENON_FRESH_BASE(%s);", base->name);
}

bool emit_with_bases(Emitter *emitter, const Stmt *loop)
{
    const Stmt *body = loop->loop.body;
    if (!emitter->target->reach_bytes || emitter->target->device || emitter->vectors)
        return false;
    const Scope *scope = emitter->scope;
    emitter->scope = scope_enter_loop(emitter->cx, scope, loop);
    Survey survey = {.emitter = emitter};
    bool is_straight = true;
    for (int i = 0; i < stmt_count(body) && is_straight; i++)
        is_straight = survey_stmt(&survey, stmt_at(body, i));
    BaseList bases = {0};
    vec_each (base, survey.bases)
        if (is_straight && is_worth_a_pointer(&survey, base, loop))
            vec_push(emitter->cx, &bases, *base);
    bool applies = bases.count && bases.count <= MOST_BASES;
    emitter->bases = bases;
    for (int i = 0; applies && i < stmt_count(body); i++) {
        vec_each (base, bases)
            if (base->first_reader == stmt_at(body, i) && !base->name)
                declare(emitter, base);
        emit_stmt(emitter, stmt_at(body, i));
    }
    emitter->bases = (BaseList){0};
    emitter->scope = scope;
    return applies;
}

bool emit_near_address(Emitter *emitter, const Buffer *buffer, const Expr *position, Code *code)
{
    int64_t offset = 0;
    const Expr *origin = emitter->bases.count ? origin_of(emitter->cx, position, &offset) : NULL;
    vec_each (base, emitter->bases)
        if (base->name && base->buffer == buffer && base->origin == origin && offset >= base->offsets.min &&
            offset <= base->offsets.max) {
            *code = emit_element_address(emitter, base->name, buffer->type,
                                         expr_index(emitter->cx, offset - centre_of(emitter, base)));
            return true;
        }
    return false;
}
