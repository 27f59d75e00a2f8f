#include "schedule/matching/product.h"

#include "ir/device.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/match.h"
#include "schedule/matching/operand.h"

enum {
    LARGEST_EXTENT = 4096,
    USUAL_SIZE = 64, /* where the instruction allows even more */
};

const Expr *without_exact_casts(const Expr *expr)
{
    while (expr->kind == EXPR_CAST && type_holds_all_of(expr->type, expr->args[0]->type))
        expr = expr->args[0];
    return expr;
}

static bool first_is_weights(Context *cx, const Expr *target, const Expr *term)
{
    const Expr *last = target->count ? target->args[target->count - 1] : expr_index(cx, 0);
    ExprList fastest = {0};
    vec_each (var, expr_find_all(cx, last, EXPR_VAR)) {
        int64_t stride;
        if (!linear_stride(cx, last, *var, &stride) || stride == 1)
            vec_push(cx, &fastest, *var);
    }
    return expr_contains_any(term->args[0], fastest) && !expr_contains_any(term->args[1], fastest);
}

static Direction direction_of(bool reduces, bool moves_data, bool moves_weights)
{
    return reduces ? DEPTH : !moves_weights ? ROWS : moves_data ? BATCH : COLUMNS;
}

const char *product_read(Context *cx, const Stmt *nest, bool swapped, Product *product)
{
    const Stmt *store = stmt_inside_loops(nest);
    if (store->kind != STMT_STORE)
        return "it is not one nest of loops around one assignment";
    const Expr *reduce = reduction_of(store), *target = store->store.target;
    const Expr *term = match_plain_product(cx, reduce ? reduce->args[0] : store->store.value);
    bool adds = reduce ? reduce->op == OP_ADD : store->store.updates && store->store.op == OP_ADD;
    if (adds && expr_is_op(term, OP_SELECT))
        return "its terms are under a condition";
    if (!adds || !expr_is_op(term, OP_MUL) || !expr_find(term->args[0], EXPR_LOAD) ||
        !expr_find(term->args[1], EXPR_LOAD))
        return "it is no product of matrices";
    for (int i = 1; reduce && i < reduce->count; i++)
        if (!stmt_find_loop(nest, reduce->args[i]))
            return "its loops are not one nest of plain loops with constant extents";
    swapped ^= first_is_weights(cx, target, term);
    *product = (Product){.type = term->type, .factors = {term->args[swapped], term->args[!swapped]}};
    for (Role role = DATA; role < ROLE_COUNT; role++)
        product->values[role] = role == RESULTS ? target : without_exact_casts(product->factors[role]);
    for (const Stmt *loop = nest; loop != store; loop = loop->loop.body) {
        const Expr *var = loop->loop.var;
        bool reduces = reduce ? reduction_runs_over(reduce, var) : !expr_contains(target, var);
        bool moves = loop_constant_extent(cx, loop) != 1;
        bool moves_data = expr_contains(product->factors[DATA], var),
             moves_weights = moves && expr_contains(product->factors[WEIGHTS], var);
        if (moves && !reduces && !moves_data && !moves_weights)
            return cx_format(cx, "neither factor depends on the loop %s", var->name);
        vec_push(cx, &product->loops[direction_of(reduces, moves_data, moves_weights)], loop);
    }
    return NULL;
}

/* Instructions */

bool expr_multiplies(const Expr *expr)
{
    bool found = expr_is_op(expr, OP_MUL) && expr_reads_tensor(expr->args[0]) && expr_reads_tensor(expr->args[1]);
    for (int i = 0; i < expr->count && !found; i++)
        found = expr_multiplies(expr->args[i]);
    return found;
}

bool instr_multiplies(Context *cx, const Instr *instr)
{
    vec_each (store, stmt_find_all(cx, instr->meaning->body, STMT_STORE))
        if (expr_multiplies((*store)->store.value))
            return true;
    return false;
}

typedef struct InstrReader {
    Context *cx;
    ProductInstr *product;
    const Scope *scope;
    Substitution sizes;
    const Expr *positions[ROLE_COUNT];
    int last_added; /* a position in the loops */
} InstrReader;

static int64_t number_at_sizes(const InstrReader *reader, const Expr *expr)
{
    int64_t number = 0;
    expr_get_int(simplify_expr(reader->cx, NULL, expr_substitute(reader->cx, expr, &reader->sizes)), &number);
    return number;
}

/* Blocks of an operand must be able to lie one after another. */
static bool sizes_are_allowed(const InstrReader *reader)
{
    Context *cx = reader->cx;
    const Instr *instr = reader->product->instr;
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        const Buffer *operand = reader->product->operands[role];
        const Memory *memory = device_memory(instr->device, operand->memory);
        const Expr *bytes = expr_index(cx, type_bytes(operand->type)), *stride = operand->strides[0];
        for (int i = 0; i < operand->rank; i++)
            bytes = expr_mul(cx, bytes, operand->shape[i]);
        if (number_at_sizes(reader, bytes) % (memory ? memory->row_bytes : 1) ||
            number_at_sizes(reader, bytes) % int64_max(operand->alignment_bytes, 1) ||
            (operand->rank == 2 && stride && stride->kind == EXPR_CONST &&
             !expr_is_int(stride, number_at_sizes(reader, operand->shape[1]))))
            return false;
    }
    return !expr_is_int(simplify_expr(cx, NULL, expr_substitute(cx, instr->precondition, &reader->sizes)), 0);
}

/* Sizes are as large as they may be, and then evened out so that little is padding. */
static void choose_sizes(InstrReader *reader, const Product *product, const int64_t wanted[DIRECTION_COUNT])
{
    Context *cx = reader->cx;
    const Expr *extents[DIRECTION_COUNT];
    ExprList sizes = {0};
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++) {
        extents[direction] = expr_index(cx, 1);
        vec_each (loop, product->loops[direction])
            extents[direction] = expr_mul(cx, extents[direction], (*loop)->loop.end);
        expr_collect(cx, extents[direction], EXPR_VAR, &sizes);
    }
    vec_each (size, sizes) {
        Range limits = range_of(cx, reader->scope, *size);
        int64_t largest = limits.max <= LARGEST_EXTENT ? limits.max : int64_max(limits.min, USUAL_SIZE);
        substitution_add(cx, &reader->sizes, *size, expr_index(cx, int64_max(largest, 1)));
    }
    for (int i = 0; i < sizes.count && !cx->failed; i++) {
        Direction direction = ROWS;
        while (!expr_contains(extents[direction], sizes.items[i]))
            direction++;
        int64_t largest = number_at_sizes(reader, sizes.items[i]);
        int64_t count =
            ceil_div(wanted[direction], int64_max(number_at_sizes(reader, extents[direction]) / largest, 1));
        int64_t size =
            int64_max(ceil_div(count, ceil_div(count, largest)), range_of(cx, reader->scope, sizes.items[i]).min);
        do
            reader->sizes.to.items[i] = expr_index(cx, size);
        while (size++ < largest && !cx->failed && !sizes_are_allowed(reader));
    }
}

int64_t expr_divisor_of(const Expr *expr, const Expr *var)
{
    int64_t divisor = 0;
    if (expr_divides_by_constant(expr, OP_DIV, &divisor) && expr->args[0] == var)
        return divisor;
    divisor = 0;
    for (int i = 0; i < expr->count && !divisor; i++)
        divisor = expr_divisor_of(expr->args[i], var);
    return divisor;
}

static int64_t significance(const InstrLoop *loop)
{
    return loop->strides[loop->direction == DEPTH ? DATA : RESULTS];
}

/* The low part of a divided loop stays behind the high part, whatever their strides. */
static bool add_loop(InstrReader *reader, const Expr *var, int64_t extent, bool is_low_part)
{
    Context *cx = reader->cx;
    ProductInstr *product = reader->product;
    InstrLoop loop = {.extent = extent};
    for (Role role = DATA; role < ROLE_COUNT && extent > 1; role++) {
        int64_t divisor = expr_divisor_of(reader->positions[role], var);
        if (divisor > 1 && extent % divisor == 0) {
            const Expr *high = expr_var(cx, var->name), *low = expr_var(cx, var->name);
            const Expr *whole = expr_add(cx, expr_with(cx, OP_MUL, high, divisor), low);
            reader->scope = scope_bound(cx, reader->scope, high, (Range){0, extent / divisor - 1});
            reader->scope = scope_bound(cx, reader->scope, low, (Range){0, divisor - 1});
            for (const Expr **position = reader->positions; position < reader->positions + ROLE_COUNT; position++)
                *position = simplify_expr(cx, reader->scope, expr_replace(cx, *position, var, whole));
            return add_loop(reader, high, extent / divisor, is_low_part) &&
                   add_loop(reader, low, divisor, extent > divisor);
        }
    }
    for (Role role = DATA; role < ROLE_COUNT && extent > 1; role++)
        if (!linear_stride(cx, reader->positions[role], var, &loop.strides[role]) || loop.strides[role] < 0)
            return false;
    if (extent == 1)
        return true;
    loop.direction = direction_of(!loop.strides[RESULTS], loop.strides[DATA], loop.strides[WEIGHTS]);
    vec_push(cx, &product->loops, loop);
    InstrLoop *at = &vec_last(product->loops);
    for (; at > product->loops.items + (is_low_part ? reader->last_added + 1 : 0) &&
           significance(at - 1) < significance(&loop);
         at--) {
        at[0] = at[-1];
        at[-1] = loop;
    }
    reader->last_added = (int)(at - product->loops.items);
    product->extents[loop.direction] *= extent;
    return true;
}

/* An offset that is passed by value will be 0, as zero points have gone into the bias. */
static const Expr *without_offset(const Expr *factor)
{
    for (int side = expr_is_op(factor, OP_SUB); side < 2 && (expr_is_op(factor, OP_ADD) || expr_is_op(factor, OP_SUB));
         side++)
        if (without_exact_casts(factor->args[side])->kind == EXPR_LOAD && !expr_reads_tensor(factor->args[side]))
            return without_exact_casts(factor->args[!side]);
    return factor;
}

const char *product_read_instr(Context *cx, const Instr *instr, bool swapped, const int64_t wanted[DIRECTION_COUNT],
                               ProductInstr *result)
{
    if (instr->is_opaque)
        return "what it does is `opaque`";
    const Stmt *nest = match_meaning(cx, instr, false), *store = stmt_find(nest, STMT_STORE);
    Product product;
    const char *why_not = product_read(cx, nest, swapped, &product);
    if (why_not)
        return cx_format(cx, "as it is described, %s", why_not);
    if (reduction_of(store))
        return "it stores finished results, and the rules use only instructions that add to sums";
    *result = (ProductInstr){.instr = instr, .extents = {1, 1, 1, 1}};
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        product.values[role] = instr->queue ? product.values[role] : without_offset(product.values[role]);
        if (product.values[role]->kind != EXPR_LOAD)
            return "one of its factors is more than an element of an operand";
        result->operands[role] = product.values[role]->buffer;
    }
    InstrReader reader = {cx, result, .scope = instr_scope(cx, instr)};
    double iterations = 1;
    for (const Stmt *loop = nest; loop != store; loop = loop->loop.body) {
        Range extent = range_of(cx, reader.scope, loop->loop.end);
        iterations *= (double)extent.min;
        if (extent.min < 1 || extent.min > int64_min(extent.max, LARGEST_EXTENT) || iterations > INT32_MAX)
            return cx_format(cx, "its loop %s is too long, or may not run", loop->loop.var->name);
    }
    choose_sizes(&reader, &product, wanted);
    result->cost_cycles = instr->cost_cycles ? number_at_sizes(&reader, instr->cost_cycles) : 0;
    vec_each (size, instr->meaning->sizes)
        if (exprs_find(reader.sizes.from, *size) < 0)
            substitution_add(cx, &reader.sizes, *size, expr_index(cx, STRIDE_FREE));
    for (Role role = DATA; role < ROLE_COUNT; role++)
        reader.positions[role] =
            simplify_expr(cx, NULL, expr_substitute(cx, expr_flat_position(cx, product.values[role]), &reader.sizes));
    for (const Stmt *loop = nest; loop != store; loop = loop->loop.body)
        if (!add_loop(&reader, loop->loop.var, int64_max(number_at_sizes(&reader, loop->loop.end), 1), false))
            return cx_format(cx, "its operands do not step evenly along its loop %s", loop->loop.var->name);
    return cx->failed ? cx->error : NULL;
}

IntList product_layout(Context *cx, const ProductInstr *product, Role role)
{
    IntList layout = {0};
    const InstrLoop *loops = product->loops.items;
    for (int i = 0; i < product->loops.count; i++) {
        if (!loops[i].strides[role])
            continue;
        vec_push(cx, &layout, i);
        for (int *at = &vec_last(layout); at > layout.items && loops[at[-1]].strides[role] < loops[i].strides[role];
             at--) {
            at[0] = at[-1];
            at[-1] = i;
        }
    }
    return layout;
}
