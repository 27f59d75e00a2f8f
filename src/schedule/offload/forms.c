/* Sees a nest as a product of matrices, even where it is not written as one.
 *
 *     y[p, c] = f(sum[t](x[p + t, c] * w[t, c]))          y[p, 16 * g + o] = f(sum[t, k < 16](x[p + t, 16 * g + k] *
 *                                                    =>       (if k == o then w[t, 16 * g + o] else 0)))
 *
 * A depthwise sum has *block-diagonal* weights, as above, and so has a grouped one with narrow groups. The same serves
 * a copy, or a sum of tensors times constants, with a term for each tensor. A long sum without weights is a product
 * with a column of ones. The terms that this adds are zeros, so it is for integers only. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum {
    MOST_TERMS = 8,
    MOST_VERSIONS = 4,
    BLOCKS_IN_A_ROW = 4, /* into which a tensor without rows of its own is cut */
};

static const char *const no_product = "it is no product of matrices";

static int64_t extent_of(Context *cx, StmtList loops)
{
    int64_t extent = 1;
    vec_each (loop, loops)
        extent *= loop_constant_extent(cx, *loop);
    return extent;
}

static int64_t stride_of(Context *cx, const Expr *load, const Stmt *loop)
{
    int64_t stride;
    bool is_even = load->kind == EXPR_LOAD &&
                   linear_stride(cx, simplify_expr(cx, NULL, expr_flat_position(cx, load)), loop->loop.var, &stride);
    return is_even ? stride : -1;
}

bool expr_varies_in(const Expr *expr, StmtList loops)
{
    vec_each (loop, loops)
        if (expr_contains(expr, (*loop)->loop.var) && !expr_is_int((*loop)->loop.end, 1))
            return true;
    return false;
}

static const Stmt *new_loop(Offload *offload, const char *name, int64_t extent)
{
    Context *cx = offload->cx;
    vec_push(cx, &offload->loops, stmt_loop(cx, expr_var(cx, name), expr_index(cx, extent), stmt_empty()));
    return vec_last(offload->loops);
}

static StmtList without(Context *cx, StmtList loops, const Stmt *loop)
{
    StmtList rest = {0};
    vec_each (other, loops)
        if (*other != loop)
            vec_push(cx, &rest, *other);
    return rest;
}

static StmtList with_before(Context *cx, StmtList loops, int position, const Stmt *loop)
{
    StmtList longer = {0};
    for (int i = 0; i <= loops.count; i++)
        vec_push(cx, &longer, i == position ? loop : loops.items[i - (i > position)]);
    return longer;
}

static int64_t largest_divisor(int64_t number, int64_t most)
{
    while (most > 1 && number % most)
        most--;
    return int64_max(most, 1);
}

/* The channels run over `channel`, which becomes a loop over groups of `count` and one within a group. `inner_depth`
 * loops of the depth lie within a channel. */
static void make_diagonal(Offload *offload, Product *product, const Stmt *channel, int64_t count, int inner_depth)
{
    Context *cx = offload->cx;
    StmtList *loops = product->loops;
    offload->loops = without(cx, offload->loops, channel);
    const Stmt *group = new_loop(offload, "group", loop_constant_extent(cx, channel) / count);
    const Stmt *own = new_loop(offload, channel->loop.var->name, count), *other = new_loop(offload, "other", count);
    loops[BATCH] = without(cx, loops[BATCH], channel);
    vec_push(cx, &loops[BATCH], group);
    loops[COLUMNS] = with_before(cx, loops[COLUMNS], 0, own);
    loops[DEPTH] = with_before(cx, loops[DEPTH], loops[DEPTH].count - inner_depth, other);
    const Expr *var = channel->loop.var, *first = expr_with(cx, OP_MUL, group->loop.var, count);
    const Expr *read = expr_add(cx, first, other->loop.var), *written = expr_add(cx, first, own->loop.var);
    const Expr *on_diagonal = expr_binary(cx, OP_EQ, other->loop.var, own->loop.var);
    for (int i = 0; i < 2; i++) {
        const Expr **factors = i ? product->values : product->factors;
        factors[DATA] = expr_replace(cx, factors[DATA], var, read);
        factors[WEIGHTS] = expr_select(cx, on_diagonal, expr_replace(cx, factors[WEIGHTS], var, written),
                                       expr_int(cx, factors[WEIGHTS]->type, 0));
    }
    product->values[RESULTS] = expr_replace(cx, product->values[RESULTS], var, written);
    offload->epilogue = expr_replace(cx, offload->epilogue, var, written);
    offload->is_diagonal = true;
}

/* True if the batch's last loop runs over channels that lie side by side in the data, and several fit in a block. */
static bool join_channels(Offload *offload, const int64_t *largest_blocks, Product *product)
{
    Context *cx = offload->cx;
    StmtList depth = product->loops[DEPTH];
    const Stmt *channel = NULL;
    int64_t inputs = 1;
    int inner = 0;
    vec_each (loop, product->loops[BATCH]) {
        int64_t stride = stride_of(cx, product->values[DATA], *loop);
        channel = stride > 0 && stride <= largest_blocks[DEPTH] ? *loop : channel;
    }
    if (!channel || type_is_float(product->type))
        return false;
    int64_t stride = stride_of(cx, product->values[DATA], channel);
    for (; inner < depth.count && inputs < stride; inner++) {
        const Stmt *loop = depth.items[depth.count - 1 - inner];
        if (!expr_is_int(loop->loop.end, 1) && stride_of(cx, product->values[DATA], loop) != inputs)
            return false;
        inputs *= loop_constant_extent(cx, loop);
    }
    int64_t most =
        int64_min(largest_blocks[DEPTH] / inputs, largest_blocks[COLUMNS] / extent_of(cx, product->loops[COLUMNS]));
    int64_t count = largest_divisor(loop_constant_extent(cx, channel), most);
    if (inputs == stride && count > 1)
        make_diagonal(offload, product, channel, count, inner);
    offload->is_diagonal |= inputs == stride && most == 1; /* each group has a block to itself already */
    return offload->is_diagonal;
}

/* A grouped convolution reads its data at `o / 8 * 8 + c`. Returns the store, with such a loop split there. */
static const Stmt *split_groups(Offload *offload, const Stmt *store)
{
    Context *cx = offload->cx;
    const Expr *reduce = reduction_of(store);
    for (int i = 0; reduce && i < offload->loops.count; i++) {
        const Stmt *loop = offload->loops.items[i];
        const Expr *var = loop->loop.var;
        int64_t width = expr_divisor_of(reduce->args[0], var), extent = loop_constant_extent(cx, loop);
        if (width < 2 || extent % width || reduction_runs_over(reduce, var))
            continue;
        offload->loops = without(cx, offload->loops, loop);
        const Expr *group = new_loop(offload, "group", extent / width)->loop.var;
        const Expr *within = new_loop(offload, var->name, width)->loop.var;
        store = stmt_replace_expr(cx, store, var, expr_add(cx, expr_with(cx, OP_MUL, group, width), within));
        return simplify_stmt(cx, scope_bound(cx, offload->scope, within, (Range){0, width - 1}), store);
    }
    return store;
}

static const char *read_product(Offload *offload, const int64_t *largest_blocks, Product *product)
{
    Context *cx = offload->cx;
    const Stmt *store = split_groups(offload, offload->store), *nest = store;
    for (int i = offload->loops.count - 1; i >= 0; i--)
        if (offload->loops.items[i] != offload->versions)
            offload->loops.items[i] = nest = loop_with_body(cx, offload->loops.items[i], nest);
    const char *why_not = product_read(cx, nest, false, product);
    if (why_not)
        return why_not;
    const Expr *reduce = reduction_of(store), *target = product->values[RESULTS];
    offload->sum = expr_load(cx, buffer_new(cx, "sum", product->type, 0, NULL), NULL);
    offload->epilogue =
        reduce ? expr_replace(cx, store->store.value, reduce, offload->sum) : expr_add(cx, target, offload->sum);
    Product swapped;
    product_read(cx, nest, true, &swapped);
    /* The weights are the factor that has a bias or a scale for each of its outputs, or that does not slide. */
    bool slides = extent_of(cx, product->loops[ROWS]) < extent_of(cx, swapped.loops[ROWS]);
    if (slides && join_channels(offload, largest_blocks, &swapped))
        *product = swapped;
    else if (!join_channels(offload, largest_blocks, product) &&
             expr_varies_in(offload->epilogue, product->loops[ROWS]) &&
             !expr_varies_in(offload->epilogue, product->loops[COLUMNS]))
        *product = swapped;
    StmtList batch = product->loops[BATCH];
    if (!offload->is_diagonal && batch.count &&
        expr_contains(target->args[target->count - 1], vec_last(batch)->loop.var) &&
        (extent_of(cx, product->loops[COLUMNS]) == 1 || extent_of(cx, product->loops[ROWS]) == 1))
        return "each output channel reads its own data, and too few of them fit a block together";
    return NULL;
}

/* Sums without weights */

typedef struct Terms {
    ExprList sources;
    Vec(int64_t) factors;
    const Expr *rest; /* the addends that read no bytes */
} Terms;

static const Expr *byte_read(const Expr *expr)
{
    const Expr *load = expr->kind == EXPR_CAST ? expr->args[0] : expr;
    bool is_plain = load->kind == EXPR_LOAD && load->type == TYPE_I8;
    for (int i = 0; i < load->count && is_plain; i++)
        is_plain = !expr_find(load->args[i], EXPR_LOAD);
    return is_plain ? load : NULL;
}

static bool reads_bytes(const Expr *expr)
{
    bool reads = byte_read(expr);
    for (int i = 0; i < expr->count && !reads; i++)
        reads = reads_bytes(expr->args[i]);
    return reads;
}

/* False unless `times * expr` is bytes times constants, and addends that read none. A large factor takes several terms.
 */
static bool add_terms(Context *cx, const Expr *expr, int64_t times, Terms *terms)
{
    int64_t factor;
    if (!reads_bytes(expr)) {
        const Expr *addend = times == 1 ? expr : expr_with(cx, OP_MUL, expr, times);
        terms->rest = terms->rest ? expr_add(cx, terms->rest, addend) : addend;
        return true;
    }
    if (expr_is_op(expr, OP_ADD) || expr_is_op(expr, OP_SUB))
        return add_terms(cx, expr->args[0], times, terms) &&
               add_terms(cx, expr->args[1], expr->op == OP_ADD ? times : -times, terms);
    for (int i = 0; i < 2 && expr_is_op(expr, OP_MUL); i++)
        if (expr_get_int(expr->args[i], &factor) && factor > INT16_MIN && factor < INT16_MAX && times > INT16_MIN &&
            times < INT16_MAX)
            return add_terms(cx, expr->args[!i], times * factor, terms);
    for (; byte_read(expr) && times && terms->sources.count < MOST_TERMS; times -= vec_last(terms->factors)) {
        vec_push(cx, &terms->sources, byte_read(expr));
        vec_push(cx, &terms->factors, int64_clamp(times, INT8_MIN, INT8_MAX));
    }
    return !times;
}

/* The outermost part of the value that is such a sum and holds all its bytes, or NULL. */
static const Expr *find_terms(Context *cx, const Expr *value, Terms *terms)
{
    *terms = (Terms){0};
    if ((value->type == TYPE_I32 || value == byte_read(value)) && add_terms(cx, value, 1, terms) &&
        terms->sources.count)
        return value;
    const Expr *only = NULL;
    for (int i = 0; i < value->count && value->kind != EXPR_LOAD && !expr_is_choice(value); i++) {
        if (only && reads_bytes(value->args[i]))
            return NULL;
        only = reads_bytes(value->args[i]) ? value->args[i] : only;
    }
    return only ? find_terms(cx, only, terms) : NULL;
}

bool store_may_be_product(Context *cx, const Stmt *store)
{
    const Expr *reduce = reduction_of(store), *value = store->store.value;
    Terms terms;
    if (reduce || store->store.updates)
        return expr_multiplies(reduce ? reduce->args[0] : value) ||
               (reduce && reduce->op == OP_ADD && reduce->type == TYPE_I32 && byte_read(reduce->args[0]));
    return find_terms(cx, value, &terms);
}

/* Joins the loops that run through every tensor as one, from the one that steps by 1 through the target or else through
 * the data. Returns the joined loop; NULL if there is none. */
static const Stmt *join_loops(Offload *offload, Product *product, ExprList tensors)
{
    Context *cx = offload->cx;
    StmtList joined = {0};
    int64_t extent = 1;
    for (bool found = true; found;) {
        found = false;
        vec_each (loop, product->loops[ROWS]) {
            bool goes_on = !found && !expr_is_int((*loop)->loop.end, 1) && !stmts_have(joined, *loop) &&
                           stride_of(cx, product->values[RESULTS], *loop) == extent;
            if (joined.count &&
                (expr_varies_in(offload->epilogue, joined) || expr_contains(offload->epilogue, (*loop)->loop.var)))
                goes_on = false;
            for (int i = 0; i < tensors.count && joined.count; i++)
                goes_on &=
                    stride_of(cx, tensors.items[i], *loop) == stride_of(cx, tensors.items[i], joined.items[0]) * extent;
            if (!goes_on)
                continue;
            vec_push(cx, &joined, *loop);
            extent *= loop_constant_extent(cx, *loop);
            found = true;
        }
    }
    if (!joined.count)
        return NULL;
    const Stmt *all = new_loop(offload, joined.items[0]->loop.var->name, extent);
    Substitution indices = {0};
    const Expr *left = all->loop.var;
    vec_each (loop, joined) {
        substitution_add(cx, &indices, (*loop)->loop.var,
                         *loop == vec_last(joined) ? left : expr_binary(cx, OP_MOD, left, (*loop)->loop.end));
        left = expr_binary(cx, OP_DIV, left, (*loop)->loop.end);
        offload->loops = without(cx, offload->loops, *loop);
        product->loops[ROWS] = without(cx, product->loops[ROWS], *loop);
    }
    product->values[DATA] = expr_substitute(cx, product->values[DATA], &indices);
    product->values[RESULTS] = expr_substitute(cx, product->values[RESULTS], &indices);
    offload->epilogue = expr_substitute(cx, offload->epilogue, &indices);
    return all;
}

/* Cuts a long loop over channels into rows, if there are few others. */
static const Stmt *make_rows(Offload *offload, const int64_t *largest_blocks, Product *product, const Stmt *channel)
{
    Context *cx = offload->cx;
    int64_t extent = loop_constant_extent(cx, channel), block = largest_divisor(extent, largest_blocks[COLUMNS]);
    int64_t width = block * largest_divisor(extent / block, BLOCKS_IN_A_ROW);
    if (extent_of(cx, product->loops[ROWS]) >= int64_min(extent / width, largest_blocks[ROWS]) ||
        expr_contains(offload->epilogue, channel->loop.var))
        return channel;
    offload->loops = without(cx, offload->loops, channel);
    const Stmt *row = new_loop(offload, "row", extent / width),
               *within = new_loop(offload, channel->loop.var->name, width);
    vec_push(cx, &product->loops[ROWS], row);
    const Expr *index = expr_add(cx, expr_with(cx, OP_MUL, row->loop.var, width), within->loop.var);
    product->values[DATA] = expr_replace(cx, product->values[DATA], channel->loop.var, index);
    product->values[RESULTS] = expr_replace(cx, product->values[RESULTS], channel->loop.var, index);
    return within;
}

static const char *read_terms(Offload *offload, const int64_t *largest_blocks, Product *product)
{
    Context *cx = offload->cx;
    const Store *store = &offload->store->store;
    const Expr *reduce = reduction_of(offload->store);
    Terms terms = {0};
    const Expr *total = reduce ? reduce : find_terms(cx, store->value, &terms);
    if (reduce)
        add_terms(cx, reduce->args[0], 1, &terms);
    offload->sum = expr_load(cx, buffer_new(cx, "sum", TYPE_I32, 0, NULL), NULL);
    const Expr *sum = terms.rest ? expr_add(cx, terms.rest, offload->sum) : offload->sum;
    offload->epilogue = expr_replace(cx, store->value, total, expr_cast(cx, total->type, sum));
    *product = (Product){
        TYPE_I32, .values = {vec_last(terms.sources), expr_int(cx, TYPE_I8, vec_last(terms.factors)), store->target}};
    vec_each (loop, offload->loops) {
        bool reduces = reduce && reduction_runs_over(reduce, (*loop)->loop.var);
        if (!reduces && !expr_is_int((*loop)->loop.end, 1) && !expr_contains(store->target, (*loop)->loop.var))
            return no_product;
        if (*loop != offload->versions)
            vec_push(cx, &product->loops[reduces ? DEPTH : ROWS], *loop);
    }
    vec_each (source, terms.sources)
        if ((*source)->buffer == store->target->buffer)
            return "it reads what it writes";
    const Stmt *term = new_loop(offload, "term", terms.sources.count);
    vec_push(cx, &product->loops[DEPTH], term);
    for (int i = terms.sources.count - 2; i >= 0; i--) {
        const Expr *is_this = expr_with(cx, OP_LE, term->loop.var, i);
        if (terms.sources.items[i] != terms.sources.items[i + 1])
            product->values[DATA] = expr_select(cx, is_this, terms.sources.items[i], product->values[DATA]);
        product->values[WEIGHTS] =
            expr_select(cx, is_this, expr_int(cx, TYPE_I8, terms.factors.items[i]), product->values[WEIGHTS]);
    }
    bool is_long = reduce && extent_of(cx, product->loops[DEPTH]) >= largest_blocks[DEPTH];
    vec_each (loop, product->loops[DEPTH])
        is_long |= stride_of(cx, terms.sources.items[0], *loop) == 1 && !expr_is_int((*loop)->loop.end, 1);
    const Stmt *channel = is_long ? NULL : join_loops(offload, product, terms.sources);
    if (!is_long && !channel)
        return no_product;
    channel = channel ? make_rows(offload, largest_blocks, product, channel) : NULL;
    for (Role role = DATA; role < RESULTS; role++)
        product->factors[role] = expr_cast(cx, TYPE_I32, product->values[role]);
    int64_t most = int64_min(largest_blocks[DEPTH], largest_blocks[COLUMNS]);
    if (channel)
        make_diagonal(offload, product, channel, largest_divisor(loop_constant_extent(cx, channel), most), 0);
    return NULL;
}

const char *offload_read_form(Offload *offload, const int64_t *largest_blocks, Product *product)
{
    Context *cx = offload->cx;
    const Store *store = &offload->store->store;
    const Expr *reduce = reduction_of(offload->store);
    if (!store->target->count || !store_may_be_product(cx, offload->store))
        return no_product;
    Terms terms = {0};
    bool has_weights = store->updates || (reduce && expr_multiplies(reduce->args[0]));
    if (reduce || store->updates)
        vec_push(cx, &terms.sources, reduce ? reduce : store->value);
    else
        find_terms(cx, store->value, &terms);
    for (const Stmt *loop = offload->nest; loop != offload->store; loop = loop->loop.body) {
        int64_t extent = loop_constant_extent(cx, loop);
        bool is_version = extent > 1 && extent <= MOST_VERSIONS && !store->updates && !offload->versions;
        vec_each (source, terms.sources)
            is_version &= !expr_contains(*source, loop->loop.var);
        offload->versions = is_version && expr_contains(store->target, loop->loop.var) ? loop : offload->versions;
        vec_push(cx, &offload->loops, loop);
    }
    return has_weights ? read_product(offload, largest_blocks, product) : read_terms(offload, largest_blocks, product);
}
