/* The reads and stores of a vector loop: of a variable, of a run of neighbours, through a table, a permutation or
 * a gather, or else lane by lane. */
#include "lower/passes.h"
#include "lower/vector_code.h"

#include "base/text.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { MOST_LANES = 64, MOST_RUNS = 4 };

/* A read whose lanes lie at fixed distances within a few vectors' reach: every other element, one element for each
 * group of lanes, or the planes of an image. Those runs are loaded whole, and permuted. */
typedef struct Scattering {
    const Expr *origin;
    int run_count;
    int64_t starts[MOST_RUNS], lengths[MOST_RUNS]; /* in elements */
    int run_of_lane[MOST_LANES], place_of_lane[MOST_LANES];
} Scattering;

static const Expr *position_of(Vectorizer *vectorizer, const Expr *load)
{
    return lower_position(vectorizer->cx, vectorizer->scope, load);
}

/* The element that lane 0 accesses, if the other lanes' follow it; else NULL. */
static const Expr *first_of_run(Vectorizer *vectorizer, const Expr *load)
{
    Context *cx = vectorizer->cx;
    const VectorLoop *loop = vectorizer->loop;
    const Expr *first = expr_sub(cx, position_of(vectorizer, load), loop->loop->loop.var);
    first = linear_expr(cx, linear_of(cx, first));
    int64_t variable_lanes = lower_variable_lanes(vectorizer->options->target, load->buffer);
    bool converts = type_is_half(load->type) && loop->lane_bytes == type_bytes(TYPE_F32) && !variable_lanes;
    if (vector_varies(loop, first) || load->type == TYPE_BOOL || !(converts || vector_has_carrier(loop, load->type)))
        return NULL;
    if (type_is_nibble(load->type) &&
        !expr_is_int(simplify_expr(cx, vectorizer->scope, expr_with(cx, OP_MOD, first, 2)), 0))
        return NULL;
    return variable_lanes && (variable_lanes != loop->width || !expr_is_int(first, 0)) ? NULL : first;
}

bool vector_is_run(Vectorizer *vectorizer, const Expr *load)
{
    return !buffer_in(load->buffer, MEMORY_REGISTER) && first_of_run(vectorizer, load);
}

static bool is_variable(Vectorizer *vectorizer, const Expr *load)
{
    return buffers_find(vectorizer->loop->locals, load->buffer) >= 0 ||
           (buffer_in(load->buffer, MEMORY_REGISTER) && first_of_run(vectorizer, load));
}

static Vector *variable(Vectorizer *vectorizer, const Expr *load)
{
    return vector_new(vectorizer, (Vector){VECTOR_VARIABLE, load->type, .buffer = load->buffer});
}

static const Vector *address(Vectorizer *vectorizer, VectorKind kind, const Expr *load, const Expr *position)
{
    return vector_new(vectorizer, (Vector){kind, load->type, .expr = position, .buffer = load->buffer});
}

/* In the place of a length: as many lanes as are in use. */
enum { LANES_IN_USE = -1 };

static bool is_partial(const VectorLoop *loop, int64_t length)
{
    return length == LANES_IN_USE ? loop->open_count || loop->count < loop->width : length < loop->width;
}

static const Vector *lanes_of(Vectorizer *vectorizer, int64_t length)
{
    const VectorLoop *loop = vectorizer->loop;
    if (length == LANES_IN_USE && loop->open_count)
        return vector_new(vectorizer, (Vector){VECTOR_SCALAR, TYPE_INDEX, .expr = loop->open_count});
    return vector_count(vectorizer, length == LANES_IN_USE ? loop->count : length);
}

/* Stores `value` to a run in memory, or without one loads the run. */
static Vector *move_run(Vectorizer *vectorizer, const Expr *load, const Expr *first, int64_t length,
                        const Vector *value)
{
    static const Action actions[2][2][2] = {
        {{ACTION_LOAD, ACTION_LOAD_PART}, {ACTION_LOAD_NARROW, ACTION_LOAD_NARROW_PART}},
        {{ACTION_STORE, ACTION_STORE_PART}, {ACTION_STORE_NARROW, ACTION_STORE_NARROW_PART}}};
    bool is_part = is_partial(vectorizer->loop, length),
         is_narrow = type_bits(load->type) < 8 * vectorizer->loop->lane_bytes;
    Helper helper = vector_helper(vectorizer, load->type, actions[value != NULL][is_narrow][is_part]);
    helper.other = value ? type_integer(type_bytes(load->type), true) : load->type;
    if (is_narrow && type_is_half(load->type))
        helper = (Helper){helper.action, TYPE_F32, helper.lanes, .other = load->type};
    const Vector *count = is_part ? lanes_of(vectorizer, length) : NULL;
    return vector_call(vectorizer, helper, address(vectorizer, value ? VECTOR_DESTINATION : VECTOR_SOURCE, load, first),
                       value ? value : count, value ? count : NULL);
}

/* A whole vector needs no mask, and its other lanes are never stored. */
static Vector *load_run(Vectorizer *vectorizer, const Expr *load, const Expr *first, int64_t length)
{
    int64_t width = vectorizer->loop->width;
    bool has_room = is_partial(vectorizer->loop, length) &&
                    range_of(vectorizer->cx, vectorizer->scope, first).max <= buffer_elements(load->buffer) - width;
    Vector *run = move_run(vectorizer, load, first, has_room ? width : length, NULL);
    Helper of_scalars = vector_helper(vectorizer, load->type, ACTION_LOAD_SCALARS);
    if (run->helper.action == ACTION_LOAD && buffer_in(load->buffer, MEMORY_STACK) && first->kind == EXPR_CONST &&
        vector_has_own(vectorizer, of_scalars))
        vec_each (call, vectorizer->calls) /* which leaves its results in scalar registers */
            run->helper = stmt_writes(*call, load->buffer) ? of_scalars : run->helper;
    return run;
}

/* From the lowest address up. */
static bool group_into_runs(const VectorLoop *loop, const int64_t *offsets, Scattering *scattering)
{
    for (int64_t done = INT64_MIN;; scattering->run_count++) {
        int64_t start = INT64_MAX;
        int run = scattering->run_count;
        for (int lane = 0; lane < loop->count; lane++)
            if (offsets[lane] >= done && offsets[lane] < start)
                start = offsets[lane];
        if (start == INT64_MAX || run == int64_min(MOST_RUNS, loop->count / 2))
            return start == INT64_MAX;
        done = start + loop->width;
        scattering->starts[run] = start;
        for (int lane = 0; lane < loop->count; lane++) {
            if (offsets[lane] < start || offsets[lane] >= done)
                continue;
            scattering->run_of_lane[lane] = run;
            scattering->place_of_lane[lane] = (int)(offsets[lane] - start);
            scattering->lengths[run] = int64_max(scattering->lengths[run], offsets[lane] - start + 1);
        }
    }
}

/* Returns why there is none, or NULL. */
static const char *find_scattering(Vectorizer *vectorizer, const Expr *load, Scattering *scattering)
{
    Context *cx = vectorizer->cx;
    const VectorLoop *loop = vectorizer->loop;
    const Expr *position = position_of(vectorizer, load);
    if (expr_find(position, EXPR_LOAD))
        return "its positions depend on data";
    if (loop->open_count)
        return "its lanes are not neighbours, and an open size says how many there are";
    if (load->type == TYPE_BOOL)
        return "bools are read one by one";
    if (type_is_nibble(load->type))
        return "its lanes are not neighbours that start with a byte";
    if (buffer_in(load->buffer, MEMORY_REGISTER) ||
        !vector_has_own(vectorizer, vector_helper(vectorizer, TYPE_BOOL, ACTION_PERMUTE)))
        return "its lanes are not neighbours, and cannot be permuted here";
    int64_t offsets[MOST_LANES] = {0};
    for (int lane = 0; lane < loop->count; lane++) {
        const Expr *own = expr_replace(cx, position, loop->loop->loop.var, expr_index(cx, lane));
        own = simplify_expr(cx, vectorizer->scope, own);
        scattering->origin = lane ? scattering->origin : own;
        if (!expr_get_int(linear_expr(cx, linear_of(cx, expr_sub(cx, own, scattering->origin))), &offsets[lane]))
            return "the distances between its lanes vary";
    }
    return group_into_runs(loop, offsets, scattering) ? NULL : "its lanes lie too far apart";
}

static const Vector *numbers(Vectorizer *vectorizer, const int *values)
{
    const int *kept = cx_copy(vectorizer->cx, values, (size_t)vectorizer->loop->count * sizeof *values);
    return vector_new(vectorizer, (Vector){VECTOR_NUMBERS, TYPE_BOOL, .numbers = kept});
}

static Vector *load_scattered(Vectorizer *vectorizer, const Expr *load)
{
    Context *cx = vectorizer->cx;
    Scattering scattering = {0};
    find_scattering(vectorizer, load, &scattering);
    Vector *joined = variable(vectorizer, load); /* there are no runs only after an error */
    for (int i = 0; i < scattering.run_count; i++) {
        const Expr *first = simplify_expr(cx, NULL, expr_with(cx, OP_ADD, scattering.origin, scattering.starts[i]));
        const Vector *run =
            vector_cast(vectorizer, TYPE_BOOL, load_run(vectorizer, load, first, scattering.lengths[i]));
        Vector *part = vector_call(vectorizer, vector_helper(vectorizer, TYPE_BOOL, ACTION_PERMUTE), run,
                                   numbers(vectorizer, scattering.place_of_lane), NULL);
        int chosen[MOST_LANES];
        for (int lane = 0; lane < vectorizer->loop->count; lane++)
            chosen[lane] = -(scattering.run_of_lane[lane] == i);
        Helper select = vector_helper(vectorizer, TYPE_BOOL, ACTION_OP);
        select.op = OP_SELECT;
        joined = i ? vector_call(vectorizer, select, numbers(vectorizer, chosen), part, joined) : part;
    }
    return vector_cast(vectorizer, load->type, joined);
}

/* The byte that picks this element from a table of bytes, if the target can do that in every lane; else NULL. */
static const Expr *lookup_key(Vectorizer *vectorizer, const Expr *load, const Expr **table_start)
{
    Context *cx = vectorizer->cx;
    if (vectorizer->loop->lane_bytes != 1 || !type_is_integer(load->type) || type_is_nibble(load->type) ||
        !vector_has_own(vectorizer, vector_helper(vectorizer, TYPE_U8, ACTION_LOOKUP)))
        return NULL;
    const Expr *position = position_of(vectorizer, load), *key = expr_find(position, EXPR_LOAD);
    if (!key || !type_is_integer(key->type) || type_bits(key->type) != 8)
        return NULL;
    Type sum_type = expr_contains(position, expr_cast(cx, TYPE_I32, key)) ? TYPE_I32 : TYPE_INDEX;
    const Expr *entry = expr_with(cx, OP_ADD, expr_cast(cx, sum_type, key), -type_min(key->type));
    *table_start = simplify_expr(cx, NULL, expr_sub(cx, position, expr_cast(cx, TYPE_INDEX, entry)));
    Range starts = range_of(cx, vectorizer->scope, *table_start);
    bool is_whole_table = starts.min >= 0 && starts.max < buffer_elements(load->buffer) - UINT8_MAX;
    return is_whole_table && !vector_varies(vectorizer->loop, *table_start) ? key : NULL;
}

/* A read whose lanes each have an offset of their own: `lane * step + by_data` elements from `start`. */
typedef struct Gather {
    const Expr *start, *by_data; /* the second is an i32 */
    int64_t step;
} Gather;

/* An index that only data decides, as an i32; NULL if it is another. */
static const Expr *index_as_i32(Vectorizer *vectorizer, const Expr *index)
{
    Context *cx = vectorizer->cx;
    if (!range_fits(range_of(cx, vectorizer->scope, index), TYPE_I32))
        return NULL;
    if (index->kind == EXPR_CAST)
        return type_bytes(index->args[0]->type) <= 4 ? expr_cast(cx, TYPE_I32, index->args[0]) : NULL;
    if (!vector_varies(vectorizer->loop, index))
        return expr_cast(cx, TYPE_I32, index);
    if (index->kind != EXPR_OP || index->count != 2)
        return NULL;
    const Expr *a = index_as_i32(vectorizer, index->args[0]), *b = index_as_i32(vectorizer, index->args[1]);
    return a && b ? expr_binary(cx, index->op, a, b) : NULL;
}

static Helper gather_helper(const Vectorizer *vectorizer, const Expr *load)
{
    return vector_helper(vectorizer, load->type, ACTION_GATHER);
}

static bool find_gather(Vectorizer *vectorizer, const Expr *load, Gather *gather)
{
    Context *cx = vectorizer->cx;
    const VectorLoop *loop = vectorizer->loop;
    if (loop->lane_bytes != 4 || load->type == TYPE_BOOL || buffer_in(load->buffer, MEMORY_REGISTER) ||
        buffer_bytes(load->buffer) > INT32_MAX ||
        !(vector_has_own(vectorizer, gather_helper(vectorizer, load)) ||
          (type_bits(load->type) >= 8 && !type_is_half(load->type) && lower_position_is_computed(load))))
        return false;
    Linear position = linear_of(cx, position_of(vectorizer, load)), start = {.constant = position.constant};
    *gather = (Gather){.by_data = expr_int(cx, TYPE_I32, 0)};
    vec_each (term, position.terms) {
        if (term->atom == loop->loop->loop.var) {
            gather->step = term->coefficient;
        } else if (!vector_varies(loop, term->atom)) {
            vec_push(cx, &start.terms, *term);
        } else {
            const Expr *offset = index_as_i32(vectorizer, expr_with(cx, OP_MUL, term->atom, term->coefficient));
            if (!offset)
                return false;
            gather->by_data = expr_add(cx, gather->by_data, offset);
        }
    }
    gather->start = linear_expr(cx, start);
    Range starts = range_of(cx, vectorizer->scope, gather->start);
    return starts.min >= 0 && starts.max < buffer_elements(load->buffer) && gather->step >= 0 &&
           gather->step < buffer_elements(load->buffer) && range_of(cx, vectorizer->scope, gather->by_data).min >= 0 &&
           !vector_obstacle(vectorizer, gather->by_data, true);
}

static Vector *load_gathered(Vectorizer *vectorizer, const Expr *load, Gather gather)
{
    int steps[MOST_LANES];
    for (int lane = 0; lane < vectorizer->loop->count; lane++)
        steps[lane] = (int)(lane * gather.step);
    const Vector *offsets = numbers(vectorizer, steps);
    if (!expr_is_int(gather.by_data, 0)) {
        Helper add = vector_helper(vectorizer, TYPE_I32, ACTION_OP);
        add.op = OP_ADD;
        const Vector *by_data = vector_value(vectorizer, gather.by_data);
        offsets = gather.step ? vector_call(vectorizer, add, by_data, offsets, NULL) : by_data;
    }
    return vector_call(vectorizer, gather_helper(vectorizer, load),
                       address(vectorizer, VECTOR_SOURCE, load, gather.start), offsets,
                       lanes_of(vectorizer, LANES_IN_USE));
}

/* The same element of a stand-in that holds bytes, if the load is of a run of bools in memory; else NULL. */
static const Expr *bools_as_bytes(Vectorizer *vectorizer, const Expr *load)
{
    if (load->type != TYPE_BOOL || buffer_in(load->buffer, MEMORY_REGISTER))
        return NULL;
    Buffer *bytes = buffer_clone(vectorizer->cx, load->buffer);
    bytes->type = TYPE_U8;
    const Expr *element = expr_load(vectorizer->cx, bytes, load->args);
    return !vectorizer->cx->failed && first_of_run(vectorizer, element) ? element : NULL;
}

static Vector *load_mask(Vectorizer *vectorizer, const Expr *load, const Expr *byte)
{
    Expr in_place = *byte;
    in_place.buffer = load->buffer;
    map_put(vectorizer->cx, &vectorizer->values, byte,
            load_run(vectorizer, &in_place, first_of_run(vectorizer, byte), LANES_IN_USE));
    return vector_value(vectorizer, expr_with(vectorizer->cx, OP_NE, byte, 0));
}

const char *vector_load_obstacle(Vectorizer *vectorizer, const Expr *load)
{
    const Expr *table_start, *key = lookup_key(vectorizer, load, &table_start);
    if (key)
        return vector_obstacle(vectorizer, key, true);
    if (is_variable(vectorizer, load) || first_of_run(vectorizer, load) || bools_as_bytes(vectorizer, load) ||
        find_gather(vectorizer, load, &(Gather){0}))
        return NULL;
    return find_scattering(vectorizer, load, &(Scattering){0});
}

Vector *vector_load(Vectorizer *vectorizer, const Expr *load)
{
    Context *cx = vectorizer->cx;
    if (is_variable(vectorizer, load))
        return variable(vectorizer, load);
    const Expr *table_start, *key = lookup_key(vectorizer, load, &table_start);
    if (key) {
        const Expr *entry = key->type == TYPE_U8 ? key : expr_with(cx, OP_BIT_XOR, expr_cast(cx, TYPE_U8, key), 128);
        return vector_cast(vectorizer, load->type,
                           vector_call(vectorizer, vector_helper(vectorizer, TYPE_U8, ACTION_LOOKUP),
                                       address(vectorizer, VECTOR_SOURCE, load, table_start),
                                       vector_value(vectorizer, entry), NULL));
    }
    const Expr *first = first_of_run(vectorizer, load), *byte = bools_as_bytes(vectorizer, load);
    Gather gather;
    if (byte)
        return load_mask(vectorizer, load, byte);
    if (first)
        return load_run(vectorizer, load, first, LANES_IN_USE);
    return find_gather(vectorizer, load, &gather) ? load_gathered(vectorizer, load, gather)
                                                  : load_scattered(vectorizer, load);
}

/* The `x + z`, if this is `T(min(max(x, least), most) + z)` and the limits do no more than keep it within T. */
static const Expr *unclamped(Vectorizer *vectorizer, const Expr *narrowed)
{
    Context *cx = vectorizer->cx;
    const Expr *value = narrowed->kind == EXPR_CAST ? narrowed->args[0] : narrowed;
    int64_t offset = 0;
    if ((expr_is_op(value, OP_ADD) || expr_is_op(value, OP_SUB)) && value->type == TYPE_I32 &&
        expr_get_int(value->args[1], &offset)) {
        offset = value->op == OP_ADD ? offset : -offset;
        value = value->args[0];
    }
    if (value->type != TYPE_I32 || !expr_is_op(value, OP_MIN) ||
        !expr_is_int(value->args[1], type_max(narrowed->type) - offset) || !expr_is_op(value->args[0], OP_MAX) ||
        !expr_is_int(value->args[0]->args[1], type_min(narrowed->type) - offset))
        return NULL;
    const Expr *sum = expr_with(cx, OP_ADD, value->args[0]->args[0], offset);
    return offset == 0 || (expr_is_op(sum, OP_ADD) && range_proves_no_wrap(cx, vectorizer->scope, sum)) ? sum : NULL;
}

const Expr *vector_stored_value(Vectorizer *vectorizer, const Stmt *store)
{
    const Expr *value = store_whole_value(vectorizer->cx, &store->store);
    bool rounds = type_is_half(value->type) && !vector_has_carrier(vectorizer->loop, value->type) &&
                  vector_is_run(vectorizer, store->store.target);
    if (!rounds || (value->kind == EXPR_CAST && value->args[0]->type != TYPE_F32))
        return value;
    return value->kind == EXPR_CAST ? value->args[0] : expr_cast(vectorizer->cx, TYPE_F32, value);
}

VectorStep vector_store(Vectorizer *vectorizer, const Stmt *store)
{
    const VectorLoop *loop = vectorizer->loop;
    const Expr *target = store->store.target, *stored = vector_stored_value(vectorizer, store);
    if (is_variable(vectorizer, target)) {
        const Vector *value = vector_value(vectorizer, stored);
        if (target->buffer->rank && (loop->open_count || loop->count < buffer_elements(target->buffer)))
            value = vector_call(vectorizer, vector_helper(vectorizer, target->type, ACTION_MERGE),
                                variable(vectorizer, target), value, lanes_of(vectorizer, LANES_IN_USE));
        return (VectorStep){STEP_ASSIGN, store, value};
    }
    const Expr *first = first_of_run(vectorizer, target), *wide = NULL;
    bool is_narrow = type_is_integer(target->type) && type_bytes(target->type) < loop->lane_bytes;
    Helper saturated = {ACTION_STORE_SATURATED, TYPE_I32, loop->width, .other = target->type};
    if (first && is_narrow && !is_partial(loop, LANES_IN_USE) && loop->lane_bytes == 4 &&
        vector_has_own(vectorizer, saturated))
        wide = unclamped(vectorizer, stored);
    Saturation saturation;
    if (wide &&
        !(lower_read_saturation(vectorizer->cx, vectorizer->scope, stored->args[0], &saturation) && saturation.shift &&
          vector_has_own(vectorizer, (Helper){ACTION_SATURATE, TYPE_I32, loop->width, .other = TYPE_I8})))
        return (VectorStep){STEP_STORE, store,
                            vector_call(vectorizer, saturated, address(vectorizer, VECTOR_DESTINATION, target, first),
                                        vector_value(vectorizer, wide), NULL)};
    /* A narrow store drops the high bits by itself. */
    if (is_narrow && stored->kind == EXPR_CAST && type_is_integer(stored->args[0]->type) &&
        stored->args[0]->type != TYPE_INDEX &&
        vector_carrier(loop, stored->args[0]->type) == vector_carrier(loop, stored->type))
        stored = stored->args[0];
    const Vector *value = vector_value(vectorizer, stored);
    if (first)
        return (VectorStep){STEP_STORE, store, move_run(vectorizer, target, first, LANES_IN_USE, value)};
    lower_remark(vectorizer->cx, vectorizer->options,
                 cx_format(vectorizer->cx, "vector stores to %s", target->buffer->name),
                 target->type == TYPE_BOOL ? "bools are stored one by one" : "its lanes are not neighbours");
    return (VectorStep){STEP_SCATTER, store, value};
}
