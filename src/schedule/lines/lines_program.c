/* Turns what is stored into operations in place on tiles of 32-bit sums, which wrap as the expression does. A product
 * with a number becomes shifts and additions, since the device need have no other multiplier than its array:
 *
 *     5 * t + 300 * i32(x)    =>    u = 0; u += t; u <<= 2; u += t; u += 127 * x; u += 127 * x; u += 46 * x */
#include "schedule/lines/lines.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_REPEATS = 4, SHIFT_MASK = 15, MOST_OPERATIONS = 512 };
enum { LEAST_USES_OF_ADDEND = 32 }; /* to repay the load of a block of weights */

typedef struct Compiler {
    Lines *lines;
    Program *program;
    Map uses;  /* expression -> int: those that are still to come */
    Map tiles; /* expression -> int */
    IntList free;
} Compiler;

Buffer *lines_buffer(const Lines *lines, const char *name, Role role, int64_t blocks)
{
    int64_t shape[] = {blocks, lines->block * (role == WEIGHTS ? lines->block : 1)};
    return buffer_sized(lines->cx, name, lines->operands[role]->type, 2, shape, lines->operands[role]->memory);
}

const Expr *place_element(const Lines *lines, Place place, int64_t block_elems, const Expr *element)
{
    const Buffer *buffer = place.buffer;
    if (buffer->rank == 2 && expr_is_int(buffer->shape[1], block_elems))
        return expr_load(lines->cx, buffer, (const Expr *[]){place.block, element});
    return expr_load_flat(lines->cx, buffer, index_step(lines->cx, place.block, block_elems, element));
}

const Stmt *lines_multiply(Lines *lines, const Scope *scope, const Place places[ROLE_COUNT])
{
    Context *cx = lines->cx;
    int64_t block = lines->block;
    Loops loops = {0};
    const Expr *lane = loops_add(cx, &loops, "lane", block), *depth = loops_add(cx, &loops, "depth", block);
    const Expr *weight =
        lines->lanes_are_outer ? index_step(cx, lane, block, depth) : index_step(cx, depth, block, lane);
    const Expr *term = expr_mul(cx, expr_cast(cx, TYPE_I32, place_element(lines, places[DATA], block, depth)),
                                expr_cast(cx, TYPE_I32, place_element(lines, places[WEIGHTS], block * block, weight)));
    const Stmt *store = stmt_update(cx, place_element(lines, places[RESULTS], block, lane), OP_ADD, term);
    return select_instrs(cx, &lines->selector, scope, loops_around(cx, &loops, store));
}

/* An instruction may take only the low bits of a vector of shifts, which is then known to have no others. */
const Stmt *lines_apply(Lines *lines, const Scope *scope, Operation operation, Place to, Place other)
{
    Context *cx = lines->cx;
    Loops loops = {0};
    const Expr *lane = loops_add(cx, &loops, "lane", lines->block);
    const Expr *target = place_element(lines, to, lines->block, lane);
    const Expr *operand = operation.kind > OPERAND_NUMBER ? place_element(lines, other, lines->block, lane)
                                                          : expr_int(cx, TYPE_I32, operation.operand);
    const Expr *value = operation.kind == OPERAND_NONE ? operand : expr_binary(cx, operation.op, target, operand);
    const Stmt *calls =
        select_instrs(cx, &lines->selector, scope, loops_around(cx, &loops, stmt_store(cx, target, value)));
    if (calls || operation.kind != OPERAND_VECTOR || operation.op != OP_SHR)
        return calls;
    Range range = range_of(cx, lines->scope, lines->program.vectors.items[operation.operand]);
    if (range.min < 0 || range.max > SHIFT_MASK)
        return NULL;
    value = expr_binary(cx, OP_SHR, target, expr_with(cx, OP_BIT_AND, operand, SHIFT_MASK));
    return select_instrs(cx, &lines->selector, scope, loops_around(cx, &loops, stmt_store(cx, target, value)));
}

static int lines_diagonal(Lines *lines, int64_t factor)
{
    vec_each (known, lines->program.diagonals)
        if (*known == factor)
            return (int)(known - lines->program.diagonals.items);
    vec_push(lines->cx, &lines->program.diagonals, factor);
    return lines->program.diagonals.count - 1;
}

/* For one block. INFINITY if the device has no instruction for it. */
static double operation_cycles(Lines *lines, Operation operation)
{
    Place places[ROLE_COUNT + 1];
    for (int i = 0; i < COUNT_OF(places); i++)
        places[i] =
            (Place){lines_buffer(lines, "tile", i < ROLE_COUNT ? (Role)i : RESULTS, 1), expr_index(lines->cx, 0)};
    const Stmt *calls = operation.kind >= OPERAND_INPUT
                            ? lines_multiply(lines, NULL, places)
                            : lines_apply(lines, NULL, operation, places[RESULTS], places[ROLE_COUNT]);
    return calls ? calls_cycles(lines->cx, calls) : INFINITY;
}

static bool try_operation(Compiler *compiler, Operation operation)
{
    double cycles = operation_cycles(compiler->lines, operation);
    if (isinf(cycles))
        return false;
    vec_push(compiler->lines->cx, &compiler->program->operations, operation);
    compiler->program->cycles += cycles;
    return true;
}

int64_t lines_largest_addend(int64_t block)
{
    return (block - 1) * INT8_MAX * INT8_MAX;
}

/* False unless the product can add this vector, and sooner than the other instructions. */
static bool try_addend(Compiler *compiler, int to, const Expr *value)
{
    Lines *lines = compiler->lines;
    Range range = range_of(lines->cx, lines->scope, value);
    Operation operation = {to, OP_ADD, OPERAND_ADDEND, .operand = compiler->program->addends.count};
    if (lines->results.shape[IMAGE] * lines->results.shape[ROW] * lines->periods < LEAST_USES_OF_ADDEND ||
        range.min < -lines_largest_addend(lines->block) || range.max > lines_largest_addend(lines->block) ||
        operation_cycles(lines, operation) >= operation_cycles(lines, (Operation){to, OP_ADD, .kind = OPERAND_TILE}))
        return false;
    vec_push(lines->cx, &compiler->program->addends, expr_cast(lines->cx, TYPE_I32, value));
    bool has_room = lines_have_room(lines);
    compiler->program->addends.count -= !has_room;
    return has_room && try_operation(compiler, operation);
}

static void add_operation(Compiler *compiler, Operation operation)
{
    Context *cx = compiler->lines->cx;
    if (compiler->program->operations.count == MOST_OPERATIONS)
        cx_fail(cx, "it would take more than %d of the device's operations", MOST_OPERATIONS);
    if (!cx->failed && !try_operation(compiler, operation))
        cx_fail(cx, "the device has no instruction for `%s` on its sums",
                operation.kind == OPERAND_NONE ? "= 0" : op_facts[operation.op].spelling);
}

static int cleared_tile(Compiler *compiler)
{
    int tile = compiler->free.count ? compiler->free.items[--compiler->free.count] : compiler->program->tiles++;
    add_operation(compiler, (Operation){.to = tile});
    return tile;
}

static void apply_vector(Compiler *compiler, int to, Op op, const Expr *value)
{
    ExprList *vectors = &compiler->program->vectors;
    if (exprs_find(*vectors, value) < 0)
        vec_push(compiler->lines->cx, vectors, value);
    add_operation(compiler, (Operation){to, op, OPERAND_VECTOR, .operand = exprs_find(*vectors, value)});
}

static void apply_number(Compiler *compiler, int to, Op op, int64_t number)
{
    bool shifts = op == OP_SHR || op == OP_SHL;
    if ((!number && (shifts || op == OP_ADD)) ||
        (op == OP_ADD && !compiler->lines->reduce &&
         try_addend(compiler, to, expr_int(compiler->lines->cx, TYPE_I32, number))) ||
        try_operation(compiler, (Operation){to, op, OPERAND_NUMBER, .operand = number}))
        return;
    if (shifts && number > 1 && number < 32) {
        apply_number(compiler, to, op, number / 2);
        apply_number(compiler, to, op, number - number / 2);
    } else {
        apply_vector(compiler, to, op, expr_int(compiler->lines->cx, TYPE_I32, number));
    }
}

/* Leaves out the casts that keep the value. */
static const Expr *plain(const Compiler *compiler, const Expr *value)
{
    while (value->kind == EXPR_CAST && type_is_integer(value->type) && type_is_integer(value->args[0]->type) &&
           range_fits(range_of(compiler->lines->cx, compiler->lines->scope, value->args[0]), value->type))
        value = value->args[0];
    return value;
}

static bool is_vector(const Compiler *compiler, const Expr *value)
{
    const Lines *lines = compiler->lines;
    vec_each (load, expr_find_all(lines->cx, value, EXPR_LOAD))
        if (lines_read_input(lines, *load, &(Image){0}))
            return false;
    for (int axis = 0; axis < CHANNEL; axis++)
        if (lines->vars[axis]->kind == EXPR_VAR && expr_contains(value, lines->vars[axis]))
            return false;
    return !expr_find(value, EXPR_REDUCE) && type_is_integer(value->type) &&
           range_fits(range_of(lines->cx, lines->scope, value), TYPE_I32);
}

/* The input's number if `value` is one times `*factor`; else -1. */
static int scaled_input(Compiler *compiler, const Expr *value, int64_t *factor)
{
    *factor = 1;
    if (expr_is_op(value, OP_MUL) && value->type == TYPE_I32)
        for (int side = 0; side < 2 && *factor == 1 && expr_is_op(value, OP_MUL); side++)
            value = expr_get_int(value->args[side], factor) ? plain(compiler, value->args[!side]) : value;
    Image image;
    if (!lines_read_input(compiler->lines, value, &image))
        return -1;
    vec_each (known, compiler->program->inputs)
        if (known->buffer == image.buffer)
            return (int)(known - compiler->program->inputs.items);
    vec_push(compiler->lines->cx, &compiler->program->inputs, image);
    return compiler->program->inputs.count - 1;
}

static bool is_small(int64_t factor)
{
    return llabs(factor) <= (int64_t)MOST_REPEATS * INT8_MAX;
}

/* Unless the factor is small, the tile must hold zeros. */
static void add_input(Compiler *compiler, int to, int input, int64_t factor)
{
    if (!is_small(factor)) {
        int64_t high = floor_div(factor - INT8_MIN, 256);
        add_input(compiler, to, input, high);
        apply_number(compiler, to, OP_SHL, 8);
        factor -= 256 * high;
    }
    while (factor) {
        int64_t part = int64_clamp(factor, INT8_MIN, INT8_MAX);
        add_operation(compiler, (Operation){to, OP_ADD, OPERAND_INPUT, input, lines_diagonal(compiler->lines, part)});
        factor -= part;
    }
}

static int *counter_for(Compiler *compiler, Map *map, const Expr *value)
{
    return map_entry(compiler->lines->cx, map, value, int);
}

static void count_uses(Compiler *compiler, const Expr *value)
{
    value = plain(compiler, value);
    if (!(*counter_for(compiler, &compiler->uses, value))++ && value->kind == EXPR_OP)
        for (int i = 0; i < value->count; i++)
            count_uses(compiler, value->args[i]);
}

static int compute(Compiler *compiler, const Expr *value);

/* The tile that holds the value. `*is_last` tells whether nothing will read it there again. */
static int use(Compiler *compiler, const Expr *value, bool *is_last)
{
    if (!map_get(&compiler->tiles, value)) {
        int tile = compute(compiler, value);
        *counter_for(compiler, &compiler->tiles, value) = tile;
    }
    *is_last = --*counter_for(compiler, &compiler->uses, value) <= 0;
    return *counter_for(compiler, &compiler->tiles, value);
}

static void apply_tile(Compiler *compiler, int to, Op op, const Expr *value)
{
    bool is_last;
    int tile = use(compiler, value, &is_last);
    add_operation(compiler, (Operation){to, op, OPERAND_TILE, .operand = tile});
    if (is_last)
        vec_push(compiler->lines->cx, &compiler->free, tile);
}

/* A tile with the value, which the caller may change. */
static int take(Compiler *compiler, const Expr *value)
{
    bool is_last;
    int tile = use(compiler, value, &is_last);
    if (is_last)
        return tile;
    int copy = cleared_tile(compiler);
    add_operation(compiler, (Operation){copy, OP_ADD, OPERAND_TILE, .operand = tile});
    return copy;
}

static int multiply(Compiler *compiler, const Expr *value, uint32_t factor)
{
    int low = __builtin_ctz(factor), bit = 31 - __builtin_clz(factor);
    *counter_for(compiler, &compiler->uses, value) += __builtin_popcount(factor) - 1;
    int tile = take(compiler, value);
    for (int next = bit - 1; next >= low; next--)
        if (factor >> next & 1) {
            apply_number(compiler, tile, OP_SHL, bit - next);
            apply_tile(compiler, tile, OP_ADD, value);
            bit = next;
        }
    apply_number(compiler, tile, OP_SHL, low);
    return tile;
}

/* Higher for what can be the other operand of an operation without a tile of its own. */
static int ease_of(Compiler *compiler, const Expr *value)
{
    int64_t factor;
    if (is_vector(compiler, value))
        return 3;
    if (scaled_input(compiler, value, &factor) >= 0 && is_small(factor))
        return 2;
    return *counter_for(compiler, &compiler->uses, value) > 1;
}

static int compute_operation(Compiler *compiler, const Expr *value)
{
    Context *cx = compiler->lines->cx;
    Op op = value->op;
    bool swaps = op_facts[op].properties & COMMUTES && ease_of(compiler, plain(compiler, value->args[0])) >
                                                           ease_of(compiler, plain(compiler, value->args[1]));
    const Expr *own = plain(compiler, value->args[swaps]), *other = plain(compiler, value->args[!swaps]);
    int64_t number, sign = op == OP_SUB ? -1 : 1;
    if (op == OP_MUL && expr_get_int(other, &number) && number > 0)
        return multiply(compiler, own, (uint32_t)number);
    int tile = take(compiler, own), input = op == OP_ADD || op == OP_SUB ? scaled_input(compiler, other, &number) : -1;
    if (input >= 0 && is_small(number)) {
        add_input(compiler, tile, input, sign * number);
    } else if (is_vector(compiler, other)) {
        other = expr_cast(cx, TYPE_I32, other);
        other = op == OP_SUB ? expr_unary(cx, OP_NEG, other) : other;
        if (expr_get_int(other, &number))
            apply_number(compiler, tile, op == OP_SUB ? OP_ADD : op, number);
        else
            apply_vector(compiler, tile, op == OP_SUB ? OP_ADD : op, other);
    } else {
        apply_tile(compiler, tile, op, other);
    }
    return tile;
}

static int compute(Compiler *compiler, const Expr *value)
{
    Context *cx = compiler->lines->cx;
    int64_t factor;
    if (cx->failed || value == compiler->lines->reduce)
        return 0;
    int input = scaled_input(compiler, value, &factor);
    if (input >= 0 || is_vector(compiler, value)) {
        int tile = cleared_tile(compiler);
        if (input >= 0)
            add_input(compiler, tile, input, factor);
        else
            apply_vector(compiler, tile, OP_ADD, expr_cast(cx, TYPE_I32, value));
        return tile;
    }
    bool compares = expr_is_op(value, OP_MIN) || expr_is_op(value, OP_MAX);
    if (value->kind == EXPR_OP && value->count == 2 &&
        (value->type == TYPE_I32 ||
         (compares && type_is_integer(value->type) && type_holds_all_of(TYPE_I32, value->type))))
        return compute_operation(compiler, value);
    if (value->kind == EXPR_OP)
        return cx_fail(cx, "the device has no instruction for `%s` on %s", op_facts[value->op].spelling,
                       type_name(value->type));
    if (value->kind == EXPR_CAST)
        return cx_fail(cx, "the device cannot convert %s to %s", type_name(value->args[0]->type),
                       type_name(value->type));
    return cx_fail(cx, "the device cannot read %s beside the results", print_expr(cx, value));
}

/* Adds the early operations, and returns the value without a bias that they have added. */
static const Expr *finish_reduction(Compiler *compiler, const Expr *value)
{
    Lines *lines = compiler->lines;
    Context *cx = lines->cx;
    const Expr *sum = expr_parent(value, lines->reduce);
    if (sum && expr_is_op(sum, OP_ADD) && sum->type == TYPE_I32 &&
        !expr_contains(expr_replace(cx, value, sum, expr_int(cx, TYPE_I32, 0)), lines->reduce)) {
        const Expr *bias = sum->args[sum->args[0] == lines->reduce];
        if (lines->planes > 1)
            bias = expr_is_op(bias, OP_MUL) && expr_is_int(bias->args[1], 256) ? bias->args[0] : NULL;
        if (bias && is_vector(compiler, bias) && try_addend(compiler, 0, bias))
            value = expr_replace(cx, value, sum, lines->reduce);
    }
    lines->program.first = lines->program.operations.count;
    apply_number(compiler, 0, OP_SHL, 8 * (lines->planes - 1));
    lines->program.early = lines->program.operations.count;
    lines->program.early_cycles = lines->program.cycles;
    return value;
}

bool lines_compile(Lines *lines)
{
    Compiler compiler = {lines, .program = &lines->program};
    const Expr *value = lines->value;
    lines->program.tiles = lines->reduce != NULL;
    if (lines->reduce && !lines->weights && !lines->phases.count)
        lines_diagonal(lines, 1);
    if (value->kind == EXPR_CAST && value->args[0]->type == TYPE_I32) /* a store keeps the low byte */
        value = value->args[0];
    value = plain(&compiler, value);
    if (value->kind == EXPR_LOAD || is_vector(&compiler, value))
        return cx_fail(lines->cx, "it only moves elements");
    value = lines->reduce ? finish_reduction(&compiler, value) : value;
    count_uses(&compiler, value);
    lines->program.result = take(&compiler, value);
    if (lines->program.operations.count && vec_last(lines->program.operations).kind == OPERAND_NONE)
        return cx_fail(lines->cx, "it only clears elements");
    return !lines->cx->failed;
}
