/* Arguments are drawn as a user would choose them, mostly: loops of one nest, a stage and a loop of its consumer. So a
 * good share of steps is accepted, and the rest probe the refusals. */
#include "random_kernel.h"

#include "base/text.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

#include <string.h>

/* `store` is a random one, which the step is built around. */
typedef struct Picker {
    Context *cx;
    Schedule *schedule;
    Rng *rng;
    const Stmt *root, *store;
    bool lacks_choice;
} Picker;

static int roll(Picker *picker, int least, int most)
{
    return (int)rng_between(picker->rng, least, most);
}

static const Stmt *pick(Picker *picker, StmtList choices)
{
    picker->lacks_choice |= !choices.count;
    return choices.count ? choices.items[roll(picker, 0, choices.count - 1)] : NULL;
}

static StmtList all_of(Picker *picker, StmtKind kind)
{
    StmtList found = {0};
    stmt_collect(picker->cx, picker->root, kind, &found);
    return found;
}

static const char *name_of(Picker *picker, const Stmt *stmt)
{
    if (!stmt)
        return "";
    return stmt->kind == STMT_FOR ? schedule_loop_name(picker->schedule, stmt->loop.var)
                                  : schedule_stage_name(picker->schedule, stmt);
}

static StmtList loops_around(Picker *picker, const Stmt *stmt)
{
    return stmt ? stmt_enclosing_loops(picker->cx, picker->root, stmt) : (StmtList){0};
}

static const char *loop_around(Picker *picker, const Stmt *stmt)
{
    return name_of(picker, pick(picker, loops_around(picker, stmt)));
}

/* Moves `store` to one that passes the test. */
static void focus(Picker *picker, bool (*wanted)(Picker *, const Stmt *))
{
    StmtList stores = all_of(picker, STMT_STORE), fitting = {0};
    vec_each (store, stores)
        if (wanted(picker, *store))
            vec_push(picker->cx, &fitting, *store);
    const Stmt *chosen = pick(picker, fitting);
    picker->store = chosen ? chosen : picker->store;
}

static bool accumulates(Picker *picker, const Stmt *store)
{
    (void)picker;
    return reduction_of(store) || store->store.updates;
}

static bool is_in_nest(Picker *picker, const Stmt *store)
{
    return loops_around(picker, store).count > 1;
}

static bool writes_local(Picker *picker, const Stmt *store)
{
    return buffers_find(picker->schedule->proc->params, store->store.target->buffer) < 0;
}

static StmtList related_stores(Picker *picker, const Stmt *store, bool consumers)
{
    StmtList stores = all_of(picker, STMT_STORE), related = {0};
    vec_each (other, stores) {
        const Stmt *reader = consumers ? *other : store, *writer = consumers ? store : *other;
        if (*other != store && expr_reads(reader->store.value, writer->store.target->buffer))
            vec_push(picker->cx, &related, *other);
    }
    return related;
}

static bool has_consumer(Picker *picker, const Stmt *store)
{
    return related_stores(picker, store, true).count > 0;
}

static bool has_producer(Picker *picker, const Stmt *store)
{
    return related_stores(picker, store, false).count > 0;
}

static const char *stage(Picker *picker)
{
    return name_of(picker, picker->store);
}

static const char *loop(Picker *picker)
{
    return loop_around(picker, picker->store);
}

static const char *written_buffer(Picker *picker)
{
    return picker->store->store.target->buffer->name;
}

static const char *read_buffer(Picker *picker)
{
    ExprList loads = {0};
    expr_collect(picker->cx, picker->store->store.value, EXPR_LOAD, &loads);
    picker->lacks_choice |= !loads.count;
    return loads.count ? loads.items[roll(picker, 0, loads.count - 1)]->buffer->name : "";
}

static const char *small_number(Picker *picker)
{
    return cx_format(picker->cx, "%d", roll(picker, 1, 4));
}

static const char *zero_or_one(Picker *picker)
{
    return roll(picker, 0, 1) ? "1" : "0";
}

static const char *thread_axis(Picker *picker)
{
    return roll(picker, 0, 1) ? "blockIdx.x" : "threadIdx.y";
}

static const char *consumer_loop(Picker *picker)
{
    return loop_around(picker, pick(picker, related_stores(picker, picker->store, true)));
}

static const char *consumer_stage(Picker *picker)
{
    return name_of(picker, pick(picker, related_stores(picker, picker->store, true)));
}

static const char *producer_loop(Picker *picker)
{
    return loop_around(picker, pick(picker, related_stores(picker, picker->store, false)));
}

static const char *other_stage(Picker *picker)
{
    return name_of(picker, pick(picker, all_of(picker, STMT_STORE)));
}

static const char *list_of(Picker *picker, StmtList loops)
{
    NameList names = {0};
    vec_each (item, loops)
        vec_push(picker->cx, &names, name_of(picker, *item));
    picker->lacks_choice |= !loops.count;
    return text_join(picker->cx, names, ", ");
}

static const char *consecutive_loops(Picker *picker, int most)
{
    StmtList loops = loops_around(picker, picker->store);
    if (loops.count < 2)
        return list_of(picker, (StmtList){0});
    int count = roll(picker, 2, most < loops.count ? most : loops.count);
    return list_of(picker, (StmtList){loops.items + roll(picker, 0, loops.count - count), count, 0});
}

static const char *two_loops(Picker *picker)
{
    return consecutive_loops(picker, 2);
}

static const char *few_loops(Picker *picker)
{
    return consecutive_loops(picker, 3);
}

static const char *shuffled_loops(Picker *picker)
{
    StmtList loops = loops_around(picker, picker->store);
    for (int i = loops.count - 1; i > 0; i--) {
        int other = roll(picker, 0, i);
        const Stmt *moved = loops.items[i];
        loops.items[i] = loops.items[other];
        loops.items[other] = moved;
    }
    if (loops.count > 2)
        loops.count = roll(picker, 2, loops.count);
    return list_of(picker, loops);
}

static const char *neighbouring_loops(Picker *picker)
{
    StmtList seqs = all_of(picker, STMT_SEQ), pairs = {0};
    vec_each (seq, seqs) {
        const Stmt *previous = NULL;
        vec_each (part, (*seq)->seq) {
            if (previous && (*part)->kind == STMT_FOR) {
                vec_push(picker->cx, &pairs, previous);
                vec_push(picker->cx, &pairs, *part);
            }
            previous = (*part)->kind == STMT_FOR ? *part : (*part)->kind == STMT_LET ? previous : NULL;
        }
    }
    if (!pairs.count)
        return list_of(picker, pairs);
    int first = 2 * roll(picker, 0, pairs.count / 2 - 1);
    return list_of(picker, (StmtList){pairs.items + first, 2, 0});
}

/* The loops around the store that hold something after it. */
static StmtList loops_that_go_on(Picker *picker, const Stmt *store)
{
    StmtList loops = loops_around(picker, store), found = {0};
    vec_each (around, loops) {
        StmtList stores = {0};
        stmt_collect(picker->cx, *around, STMT_STORE, &stores);
        if (vec_last(stores) != store)
            vec_push(picker->cx, &found, *around);
    }
    return found;
}

static bool is_followed_in_loop(Picker *picker, const Stmt *store)
{
    return loops_that_go_on(picker, store).count > 0;
}

static const char *loop_that_goes_on(Picker *picker)
{
    return name_of(picker, pick(picker, loops_that_go_on(picker, picker->store)));
}

static const char *inner_loop(Picker *picker)
{
    StmtList loops = loops_around(picker, picker->store);
    return loops.count && roll(picker, 0, 2) ? name_of(picker, vec_last(loops)) : loop(picker);
}

static StmtList guarded_loops(Picker *picker, const Stmt *store)
{
    StmtList loops = loops_around(picker, store), found = {0};
    ExprList guards = guards_around(picker->cx, picker->root, store);
    vec_each (around, loops)
        vec_each (guard, guards)
            if (expr_contains(*guard, (*around)->loop.var))
                vec_push(picker->cx, &found, *around);
    return found;
}

static bool is_guarded_sum(Picker *picker, const Stmt *store)
{
    return accumulates(picker, store) && guarded_loops(picker, store).count;
}

static const char *guarded_loop(Picker *picker)
{
    return name_of(picker, pick(picker, guarded_loops(picker, picker->store)));
}

static bool writes_private(Picker *picker, const Stmt *store)
{
    return loops_around(picker, stmt_find_let(picker->root, store->store.target->buffer)).count > 0;
}

static bool feeds_stencil(Picker *picker, const Stmt *store)
{
    UseList uses = uses_of(picker->cx, picker->root, store->store.target->buffer);
    return writes_local(picker, store) && uses_that_only_read(picker->cx, uses).count > 1;
}

static const char *layout(Picker *picker)
{
    static const char *const maps[][3] = {
        {"[p] -> [p / 2, p % 2]", "[p] -> [p % 3, p / 3]", "[p] -> [p / 2]"},
        {"[p, q] -> [q, p]", "[p, q] -> [q / 4, p, q % 4]", "[p, q] -> [p + q, q]"},
        {"[p, q, r] -> [r, p, q]", "[p, q, r] -> [p / 2, q, r, p % 2]", "[p, q, r] -> [p, q + r]"},
    };
    int rank = picker->store->store.target->buffer->rank;
    picker->lacks_choice |= rank < 1 || rank > COUNT_OF(maps);
    return picker->lacks_choice ? "" : rng_pick(picker->rng, maps[rank - 1]);
}

/* Of as many indices as the store has loops, or of its innermost ones. */
static const char *loop_map(Picker *picker)
{
    static const char *const maps[][4] = {
        {"[p] -> [p / 2, p % 2]", "[p] -> [p % 3, p / 3]", "[p] -> [9 - p]", "[p] -> [p / 2]"},
        {"[p, q] -> [q, p]", "[p, q] -> [p * 9 + q]", "[p, q] -> [p + q, q]", "[p, q] -> [q / 2, p, q % 2]"},
        {"[p, q, r] -> [r, p, q]", "[p, q, r] -> [q * 9 + p, r]", "[p, q, r] -> [p, r * 9 + q]", "[p, q, r] -> [p, q]"},
    };
    int count = loops_around(picker, picker->store).count;
    picker->lacks_choice |= !count;
    count = count > COUNT_OF(maps) || (count && !roll(picker, 0, 3)) ? roll(picker, 1, COUNT_OF(maps)) : count;
    return picker->lacks_choice ? "" : rng_pick(picker->rng, maps[count - 1]);
}

static const char *numbers(Picker *picker, int count, int least, int most, bool are_sorted)
{
    NameList items = {0};
    for (int i = 0; i < count; i++) {
        int number = roll(picker, least, most);
        least = are_sorted ? number : least;
        vec_push(picker->cx, &items, cx_format(picker->cx, "%d", number));
    }
    picker->lacks_choice |= !count;
    return cx_format(picker->cx, "[%s]", text_join(picker->cx, items, ", "));
}

static const char *multiples(Picker *picker)
{
    int count = loops_around(picker, picker->store).count;
    return numbers(picker, count > 1 && !roll(picker, 0, 3) ? count - 1 : count, 1, 4, false);
}

static const char *loop_and_phases(Picker *picker)
{
    const Stmt *chosen = pick(picker, loops_that_go_on(picker, picker->store));
    int count = 0, turn = roll(picker, 0, 2);
    for (int i = 0; chosen && i < stmt_count(chosen->loop.body); i++)
        count += stmt_at(chosen->loop.body, i)->kind != STMT_LET;
    NameList order = {0};
    for (int i = 0; i < count; i++)
        vec_push(picker->cx, &order, cx_format(picker->cx, "%d", (i + turn) % count));
    return cx_format(picker->cx, "%s, %s, [%s]", name_of(picker, chosen),
                     numbers(picker, count, 0, 2, roll(picker, 0, 3)), text_join(picker->cx, order, ", "));
}

static bool chooses(Picker *picker, const Stmt *store)
{
    (void)picker;
    return expr_is_op(store->store.value, OP_SELECT);
}

static bool combines_terms(Picker *picker, const Stmt *store)
{
    return accumulates(picker, store) || strncmp(store->label, "choice", strlen("choice")) == 0;
}

static const char *instruction(Picker *picker)
{
    return accumulates(picker, picker->store) ? "axpy2" : "add4";
}

static bool suits_instruction(Picker *picker, const Stmt *store)
{
    const Expr *reduce = reduction_of(store), *value = reduce ? reduce->args[0] : store->store.value;
    return expr_is_op(value, accumulates(picker, store) ? OP_MUL : OP_ADD) && value->args[0]->kind == EXPR_LOAD &&
           value->args[1]->kind == EXPR_LOAD;
}

static const struct {
    char letter;
    const char *(*choose)(Picker *);
} placeholders[] = {
    {'S', stage},           {'O', other_stage},        {'L', loop},           {'I', inner_loop},
    {'P', two_loops},       {'F', few_loops},          {'X', shuffled_loops}, {'C', consumer_loop},
    {'D', producer_loop},   {'A', neighbouring_loops}, {'W', written_buffer}, {'G', loop_that_goes_on},
    {'R', read_buffer},     {'N', small_number},       {'Z', zero_or_one},    {'M', layout},
    {'T', instruction},     {'U', guarded_loop},       {'Q', loop_map},       {'E', multiples},
    {'H', loop_and_phases}, {'K', consumer_stage},     {'V', thread_axis},
};

/* The forms of a primitive's arguments, between "|". A capital letter is a placeholder. */
static const struct {
    const char *primitive;
    bool (*wanted)(Picker *, const Stmt *);
    const char *forms;
} generators[] = {
    {"split", NULL, "L, N|L, N|L, parts=N"},
    {"tile", is_in_nest, "P, N, N"},
    {"fuse", is_in_nest, "F"},
    {"reorder", is_in_nest, "X"},
    {"unroll", NULL, "I"},
    {"vectorize", NULL, "I"},
    {"parallel", NULL, "L"},
    {"bind", NULL, "L, V"},
    {"decompose_padding", chooses, "S, L"},
    {"decompose_reduction", combines_terms, "S|S, L|S, L, into=target|S, L, into=tile"},
    {"partition", NULL, "L, N|L, 1, N"},
    {"peel", NULL, "L|L, last=N|L, first=N"},
    {"fission", is_followed_in_loop, "G, S"},
    {"merge", NULL, "A"},
    {"move", NULL, "S, before=O|S, after=O"},
    {"roll", NULL, "L"},
    {"interleave", NULL, "L"},
    {"add_unit_loop", NULL, "L|S"},
    {"blockize", NULL, "L|S|S, O"},
    {"cache_read", NULL, "R|R, S|R, S, at=L|R, at=L|R, at=L, type=f64|W, readers=K"},
    {"cache_write", NULL, "W|W, S|W, S, at=L|W, at=L|W, readers=K"},
    {"pack", is_in_nest, "R, X|R, X, stage=S|R, I, at=L|R, X, type=f64"},
    {"extract", NULL, "S, 0|S, 1|S, 2|S, 0, X|S, 1, X|S, 2, X|S, 3, [I]"},
    {"reindex", NULL, "R, S|W, S|R, S, Q|W, S, Q"},
    {"remap", NULL, "S, Q"},
    {"pad_einsum", NULL, "S, E"},
    {"pad", is_guarded_sum, "U"},
    {"compute_at", has_consumer, "S, C"},
    {"reverse_compute_at", has_producer, "S, D"},
    {"inline", has_consumer, "S"},
    {"reverse_inline", has_producer, "S"},
    {"rfactor", combines_terms, "I|I, dimension=Z|L, dimension=-1"},
    {"set_scope", writes_local, "W, stack|W, workspace|W, register"},
    {"storage_align", writes_local, "W, 0, N|W, Z, 4, Z"},
    {"transform_layout", NULL, "W, M|W, M, gaps=N"},
    {"rolling_buffer", feeds_stencil, "W|W, at=C|W, at=C"},
    {"double_buffer", writes_private, "W"},
    {"pipeline", is_followed_in_loop, "H"},
    {"tensorize", suits_instruction, "I, T"},
};

static const char *fill_in(Picker *picker, const char *forms)
{
    int count = 1;
    for (const char *next = forms; *next; next++)
        count += *next == '|';
    for (int skipped = roll(picker, 0, count - 1); skipped > 0; skipped--)
        forms = strchr(forms, '|') + 1;
    Text text = {.cx = picker->cx};
    for (; *forms && *forms != '|'; forms++) {
        int row = 0;
        while (row < COUNT_OF(placeholders) && placeholders[row].letter != *forms)
            row++;
        if (row < COUNT_OF(placeholders))
            text_add(&text, placeholders[row].choose(picker));
        else
            text_append(&text, forms, 1);
    }
    return text_string(&text);
}

PrimitiveList random_primitives(Context *cx)
{
    NameList special =
        text_words(cx, "offload offload_lines prefetch make_unsigned"); /* these need a target, or sums of bytes */
    PrimitiveList all = primitives_all(cx), kept = {0};
    vec_each (primitive, all)
        if (names_find(special, (*primitive)->name) < 0)
            vec_push(cx, &kept, *primitive);
    return kept;
}

const char *random_step(Schedule *schedule, Rng *rng, const char *primitive)
{
    int row = 0;
    while (row < COUNT_OF(generators) && strcmp(generators[row].primitive, primitive) != 0)
        row++;
    if (row == COUNT_OF(generators))
        return NULL;
    Picker picker = {.cx = schedule->cx, .schedule = schedule, .rng = rng, .root = schedule->proc->body};
    picker.store = pick(&picker, all_of(&picker, STMT_STORE));
    if (generators[row].wanted)
        focus(&picker, generators[row].wanted);
    const char *arguments = picker.lacks_choice ? "" : fill_in(&picker, generators[row].forms);
    return picker.lacks_choice ? "" : cx_format(picker.cx, "%s(%s)", primitive, arguments);
}
