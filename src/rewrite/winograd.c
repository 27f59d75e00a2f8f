/* Winograd's algorithm for 3x3 convolutions. The image is cut into tiles of m x m results, each of which reads (m + 2)
 * x (m + 2) pixels d. Then
 *
 *     results = A' [ sum over channels of (G w G') * (B' d B) ] A
 *
 * takes (m + 2)^2 products for each tile and pair of channels, in place of 9 m^2: 4 times fewer for m = 4. The sums are
 * a batch of matrix products, which the rules schedule like any other. The interpolation points are 0, 1, -1 and
 * infinity for m = 2. For m = 4 they are 0, infinity, and plus and minus 5/8 and 3/2, which round several times less
 * than the usual 1 and 2. A large image goes through all the steps a band of tiles at a time, to stay in the cache.
 *
 * For bytes the points are 1 and 2, and G is scaled to whole numbers, so that both factors fit an i16. The sums wrap,
 * and give a multiple of each result modulo 2^32. That is the very result, if the weights keep it small enough. */
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"
#include "schedule/matching/product.h"

#include <math.h>

enum { MOST_POINTS = 6, TAPS = 3, LEAST_CHANNELS = 16, BAND_BYTES = 1 << 20, LEAST_TILES_IN_BAND = 24 };
enum { LEAST_PRODUCTS_OF_BYTES = 1 << 23 }; /* a smaller layer gains microseconds, for four times the weights */

typedef struct Algorithm {
    int results, points;
    int least_pairs, least_pixels;           /* in smaller layers the gain is not worth the rounding */
    double data[MOST_POINTS][MOST_POINTS];   /* B' */
    double weights[MOST_POINTS][TAPS];       /* G */
    double output[MOST_POINTS][MOST_POINTS]; /* A' */
    int shift, odd_factor;                   /* for bytes: it gives the results times `odd_factor << shift` */
} Algorithm;

/* clang-format off */
#define A 0.625
#define B 1.5
#define DISTANCES(own, other) (2 * (own) * (own) * ((own) * (own) - (other) * (other)))
#define POWERS(own, other) {1 / DISTANCES(own, other), (own) / DISTANCES(own, other), (own) * (own) / DISTANCES(own, other)}
static const Algorithm algorithms[] = {
    {2, 4, 1024, 0,
     {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
     {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
     {{1, 1, 1, 0}, {0, 1, -1, -1}}, 0, 0},
    {4, 6, 1024, 144,
     {{A * A * B * B, 0, -A * A - B * B, 0, 1, 0}, {0, -A * B * B, -B * B, A, 1, 0}, {0, A * B * B, -B * B, -A, 1, 0},
      {0, -A * A * B, -A * A, B, 1, 0}, {0, A * A * B, -A * A, -B, 1, 0}, {0, A * A * B * B, 0, -A * A - B * B, 0, 1}},
     {{1 / (A * A * B * B), 0, 0}, POWERS(A, B), POWERS(-A, B), POWERS(B, A), POWERS(-B, A), {0, 0, 1}},
     {{1, 1, 1, 1, 1, 0}, {0, A, -A, B, -B, 0}, {0, A * A, A * A, B * B, B * B, 0}, {0, A * A * A, -A * A * A, B * B * B, -B * B * B, 1}}, 0, 0},
    {2, 4, 512, 0,
     {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
     {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}},
     {{1, 1, 1, 0}, {0, 1, -1, -1}}, 2, 1},
    {4, 6, 256, 0,
     {{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}},
     {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 12}},
     {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 2}}, 6, 9},
};
/* clang-format on */

/* The loops of a convolution, and how it is cut. */
typedef struct Tiles {
    Context *cx;
    const ProductSum *sum;
    const SlidingAxis *window;
    const Expr *channel, *output;
    ExprList batch;
    int64_t images, height, width, channels, outputs;
    Type factor_type, sum_type;
    const Expr *weight;    /* its load */
    int64_t largest_total; /* of a sum of bytes */
    const Algorithm *algorithm;
    int64_t rows, columns, band_rows;
    Map names;
} Tiles;

/* False unless each loop outside the window is the channels, the outputs, or part of the batch. */
static bool read_loops(Tiles *tiles)
{
    Context *cx = tiles->cx;
    const ProductSum *sum = tiles->sum;
    tiles->images = 1;
    for (const Stmt *loop = sum->nest; loop != sum->store; loop = loop->loop.body) {
        const Expr *var = loop->loop.var;
        int64_t extent = int64_max(range_of(cx, NULL, loop->loop.end).min, 1); /* it must pay for the least batch */
        int mentions = 0;
        for (int axis = 0; axis < sum->data->count; axis++)
            mentions += expr_contains(sum->data->args[axis], var);
        bool slides = false, is_in_weights = expr_contains(sum->weights, var);
        vec_each (axis, sum->window)
            slides |= var == axis->position || var == axis->tap;
        if (!reduction_runs_over(sum->reduce, var) && subscript_position(sum->store->store.target, var) < 0)
            return false;
        if (slides && mentions == 1)
            continue;
        if (loop->loop.end->is_open && is_in_weights)
            return false;
        if (!slides && reduction_runs_over(sum->reduce, var) && !tiles->channel) {
            tiles->channel = var;
            tiles->channels = extent;
        } else if (!mentions && is_in_weights && !reduction_runs_over(sum->reduce, var) && !tiles->output) {
            tiles->output = var;
            tiles->outputs = extent;
        } else if (!slides && !is_in_weights && !reduction_runs_over(sum->reduce, var)) {
            vec_push(cx, &tiles->batch, var);
            tiles->images *= extent;
        } else {
            return false;
        }
    }
    tiles->height = sum_extent(cx, sum, tiles->window[0].position);
    tiles->width = sum_extent(cx, sum, tiles->window[1].position);
    return tiles->channel && tiles->output;
}

/* The bytes that go to the cache and back for one point of one tile. */
static double transformed_bytes(const Tiles *tiles)
{
    return (double)(tiles->channels * type_bytes(tiles->factor_type) + tiles->outputs * type_bytes(tiles->sum_type));
}

/* In multiply-adds at full speed. A core does about 14 while one weight streams in from memory, most of it meanwhile,
 * and 20 while transformed values of a factor's width are made and go to the cache and back. */
static double cost_of(double products, double weights, double transformed)
{
    return fmax(products, 14 * weights) + 2 * weights + 20 * transformed;
}

/* Each band reads all the weights, so it must have enough tiles to repay that. */
static int64_t rows_in_band(const Tiles *tiles)
{
    int points = tiles->algorithm->points;
    double row_bytes = points * points * (double)tiles->columns * transformed_bytes(tiles);
    int64_t best = tiles->rows;
    for (int64_t bands = 2; bands <= tiles->rows && (double)best * row_bytes > BAND_BYTES; bands++) {
        int64_t rows = tiles->rows / bands;
        if (rows * tiles->columns < LEAST_TILES_IN_BAND)
            break;
        best = tiles->rows % bands ? best : rows;
    }
    return best;
}

static bool choose_tiles(Tiles *best)
{
    double pairs = (double)best->outputs * (double)best->channels;
    double pixels = (double)best->images * (double)best->height * (double)best->width;
    double least = 0.9 * cost_of(pixels * TAPS * TAPS * pairs, TAPS * TAPS * pairs, 0);
    for (int i = 0; i < COUNT_OF(algorithms); i++) {
        Tiles tiles = *best;
        const Algorithm *algorithm = tiles.algorithm = &algorithms[i];
        if (type_is_float(tiles.sum_type) ? algorithm->shift
                                          : !algorithm->shift || tiles.largest_total > INT32_MAX >> algorithm->shift)
            continue;
        tiles.rows = ceil_div(tiles.height, algorithm->results);
        tiles.columns = ceil_div(tiles.width, algorithm->results);
        tiles.band_rows = rows_in_band(&tiles);
        double points = algorithm->points * algorithm->points;
        double values = points * (double)tiles.images * (double)tiles.rows * (double)tiles.columns;
        double cost =
            cost_of(values * pairs, points * pairs, values * transformed_bytes(&tiles) / type_bytes(tiles.factor_type));
        if (cost < least && pixels >= algorithm->least_pixels && pairs >= algorithm->least_pairs &&
            tiles.channels >= LEAST_CHANNELS && tiles.outputs >= LEAST_CHANNELS) {
            least = cost;
            *best = tiles;
        }
    }
    return best->algorithm;
}

static bool read_weight_strides(const Tiles *tiles, int64_t strides[4], int64_t *first)
{
    const Expr *vars[] = {tiles->output, tiles->channel, tiles->window[0].tap, tiles->window[1].tap};
    if (tiles->weight->kind != EXPR_LOAD)
        return false;
    Linear position = linear_of(tiles->cx, expr_flat_position(tiles->cx, tiles->weight));
    int found = 0;
    for (int i = 0; i < COUNT_OF(vars); i++) {
        strides[i] = linear_coefficient(position, vars[i]);
        found += strides[i] != 0;
    }
    *first = position.constant;
    return found == position.terms.count;
}

static Range range_of_data(const ProductSum *sum)
{
    return (Range){type_min(sum->data->type) - sum->zero_point, type_max(sum->data->type) - sum->zero_point};
}

/* In size, whatever the data. */
static int64_t largest_total(const Tiles *tiles, const Tensor *w, const int64_t strides[4], int64_t first)
{
    Range data = range_of_data(tiles->sum);
    int64_t largest = 0;
    for (int64_t o = 0; o < tiles->outputs; o++) {
        int64_t above = 0, below = 0;
        for (int64_t c = 0; c < tiles->channels; c++) {
            for (int tap = 0; tap < TAPS * TAPS; tap++) {
                int64_t at =
                    first + o * strides[0] + c * strides[1] + tap / TAPS * strides[2] + tap % TAPS * strides[3];
                int64_t weight = ((const int8_t *)w->data)[at];
                above += int64_max(weight, 0);
                below += int64_max(-weight, 0);
            }
        }
        largest =
            int64_max(largest, int64_max(above * data.max - below * data.min, below * data.max - above * data.min));
    }
    return largest;
}

/* NULL if the algorithm pays; then `tiles` says how. */
static const char *obstacle(const Rewriting *rewriting, Tiles *tiles)
{
    int64_t strides[4], first;
    for (int i = 0; i < 2; i++)
        if (sum_extent(tiles->cx, tiles->sum, tiles->window[i].tap) != TAPS || tiles->window[i].stride != 1 ||
            tiles->window[i].dilation != 1)
            return "it is for windows of 3x3, with a stride of 1 and no dilation";
    if (!read_loops(tiles))
        return "it needs every output channel to sum over all the input's";
    if (tiles->weight->kind != EXPR_LOAD &&
        layer_reads_only_constants(tiles->cx, rewriting->layer, tiles->sum->weights))
        return "its transformed weights would be far larger than the stored ones";
    if (!read_weight_strides(tiles, strides, &first) || !layer_constant(rewriting->layer, tiles->weight->buffer))
        return "the weights are not a constant tensor";
    if (rewriting->why_plain)
        return rewriting->why_plain;
    if (!type_is_float(tiles->sum_type)) {
        if (rewriting->has_plain_schedule)
            return "the layer's schedule does not begin with rewrite()";
        if (sum_iterations(tiles->cx, tiles->sum) < LEAST_PRODUCTS_OF_BYTES)
            return "the layer is too small to repay the larger weights";
        tiles->largest_total =
            largest_total(tiles, layer_constant(rewriting->layer, tiles->weight->buffer), strides, first);
    }
    return choose_tiles(tiles) ? NULL : "with so few channels or pixels, its transforms would cost more than it saves";
}

static Tensor *transformed_weights(const Tiles *tiles, const Tensor *w)
{
    Context *cx = tiles->cx;
    const Algorithm *algorithm = tiles->algorithm;
    int points = algorithm->points;
    int64_t strides[4] = {0}, start = 0;
    read_weight_strides(tiles, strides, &start);
    Tensor *transformed = tensor_new(cx, cx_format(cx, "%s_transformed", w->name), tiles->factor_type, 3,
                                     (int64_t[]){(int64_t)points * points, tiles->outputs, tiles->channels});
    void *values = cx_alloc_data(cx, (size_t)tensor_bytes(transformed));
    for (int64_t pair = 0, pairs = tiles->outputs * tiles->channels; values && pair < pairs; pair++) {
        int64_t first = start + pair / tiles->channels * strides[0] + pair % tiles->channels * strides[1];
        double half[MOST_POINTS][TAPS] = {{0}};
        for (int tap = 0; tap < TAPS * TAPS; tap++) {
            Scalar stored = scalar_load(w->type, w->data, first + tap / TAPS * strides[2] + tap % TAPS * strides[3]);
            double weight = w->type == TYPE_F32 ? stored.real : (double)stored.integer;
            for (int a = 0; a < points; a++)
                half[a][tap % TAPS] += algorithm->weights[a][tap / TAPS] * weight;
        }
        for (int point = 0; point < points * points; point++) {
            const double *row = half[point / points], *factors = algorithm->weights[point % points];
            double value = row[0] * factors[0] + row[1] * factors[1] + row[2] * factors[2];
            if (w->type == TYPE_F32)
                ((float *)values)[point * pairs + pair] = (float)value;
            else
                ((int16_t *)values)[point * pairs + pair] = (int16_t)value;
        }
    }
    transformed->data = values;
    transformed->owns_data = true;
    return transformed;
}

typedef struct Steps {
    StmtList body;
    Map scalars; /* a value -> the load of the scalar that holds it */
} Steps;

static const Expr *in_scalar(Context *cx, Steps *steps, const char *name, const Expr *value)
{
    const Buffer *scalar = buffer_new(cx, name, value->type, 0, NULL);
    const Expr *load = expr_load(cx, scalar, NULL);
    vec_push(cx, &steps->body, stmt_let(cx, scalar));
    vec_push(cx, &steps->body, stmt_store(cx, load, value));
    return load;
}

/* Integers have no fused operations, so without names for what is repeated their C would be slow to compile. */
static const Expr *computed_once(Context *cx, Steps *steps, const Expr *value)
{
    if (cx->failed || type_is_float(value->type))
        return value;
    if (!map_get(&steps->scalars, value))
        map_put(cx, &steps->scalars, value, in_scalar(cx, steps, cx_format(cx, "s%d", steps->body.count / 2), value));
    return cx->failed ? value : map_get(&steps->scalars, value);
}

/* The even terms and the odd ones apart: rows for opposite points then share both halves. */
static const Expr *combination(Context *cx, Steps *steps, const double *factors, int count, const Expr *const *terms)
{
    const Expr *halves[2] = {NULL, NULL};
    double signs[2] = {0, 0};
    for (int i = count - 1; i >= 0; i--) {
        if (factors[i] == 0)
            continue;
        double *sign = &signs[i % 2];
        *sign = *sign != 0 ? *sign : copysign(1, factors[i]);
        double factor = factors[i] * *sign;
        const Expr *number = terms[i]->type == TYPE_F32 ? expr_const(cx, TYPE_F32, (Scalar){.real = factor})
                                                        : expr_int(cx, terms[i]->type, (int64_t)factor);
        const Expr *term = fabs(factor) == 1 ? terms[i] : expr_mul(cx, number, terms[i]);
        halves[i % 2] = halves[i % 2] ? expr_binary(cx, factor == -1 ? OP_SUB : OP_ADD, halves[i % 2], term) : term;
    }
    for (int i = 0; i < 2 && halves[0] && halves[1]; i++)
        if (expr_is_op(halves[i], OP_ADD) || expr_is_op(halves[i], OP_SUB))
            halves[i] = computed_once(cx, steps, halves[i]);
    int first = !halves[0] || (halves[1] && signs[0] < 0);
    const Expr *total = signs[first] < 0 ? expr_unary(cx, OP_NEG, halves[first]) : halves[first];
    return halves[!first] ? expr_binary(cx, signs[!first] < 0 ? OP_SUB : OP_ADD, total, halves[!first]) : total;
}

/* An image [rows, columns, channels], or its tiles [tile rows, tile columns, points, channels]. */
static const Expr *tile_element(const Tiles *tiles, const Buffer *buffer, const Expr *const vars[3], int row,
                                int column)
{
    Context *cx = tiles->cx;
    const Expr *step = expr_index(cx, tiles->algorithm->results);
    if (buffer->rank == 4)
        return expr_load(
            cx, buffer,
            (const Expr *[]){vars[0], vars[1], expr_index(cx, row * tiles->algorithm->points + column), vars[2]});
    return expr_load(cx, buffer,
                     (const Expr *[]){expr_plus(cx, expr_mul(cx, step, vars[0]), row),
                                      expr_plus(cx, expr_mul(cx, step, vars[1]), column), vars[2]});
}

/* to = matrix * from * matrix', for each tile and channel. */
static const Stmt *transform(const Tiles *tiles, const double (*matrix)[MOST_POINTS], int rows, const Buffer *from,
                             const Buffer *to)
{
    Context *cx = tiles->cx;
    int points = tiles->algorithm->points;
    const Expr *vars[] = {expr_var(cx, "th"), expr_var(cx, "tv"), expr_var(cx, "c")};
    const Expr *half[MOST_POINTS][MOST_POINTS] = {{0}}, *terms[MOST_POINTS] = {0};
    Steps steps = {0};
    for (int column = 0; column < points; column++) {
        for (int row = 0; row < points; row++)
            terms[row] = computed_once(cx, &steps, tile_element(tiles, from, vars, row, column));
        for (int row = 0; row < rows; row++)
            half[row][column] = in_scalar(cx, &steps, cx_format(cx, "t%d%d", row, column),
                                          combination(cx, &steps, matrix[row], points, terms));
    }
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < rows; column++) {
            const Expr *value = combination(cx, &steps, matrix[column], points, half[row]);
            vec_push(cx, &steps.body, stmt_store(cx, tile_element(tiles, to, vars, row, column), value));
        }
    }
    const Expr *extents[] = {expr_index(cx, tiles->band_rows), expr_index(cx, tiles->columns), to->shape[to->rank - 1]};
    return stmt_nest(cx, 3, vars, extents, stmt_seq(cx, steps.body));
}

/* From the sum's loops to a pixel `vars` of the band, with its first tap. */
static Substitution at_pixel(const Tiles *tiles, const Expr *band, const Expr *const vars[3], const Expr *channel)
{
    Context *cx = tiles->cx;
    const Expr *top = expr_mul(cx, expr_index(cx, tiles->band_rows * tiles->algorithm->results), band);
    Substitution pixel = {0};
    for (int i = 0; i < 2; i++) {
        substitution_add(cx, &pixel, tiles->window[i].position, i ? vars[i] : expr_add(cx, top, vars[i]));
        substitution_add(cx, &pixel, tiles->window[i].tap, expr_index(cx, 0));
    }
    substitution_add(cx, &pixel, channel, vars[2]);
    return pixel;
}

static const Stmt *copy_band(const Tiles *tiles, const Expr *band, const Buffer *padded)
{
    Context *cx = tiles->cx;
    const Expr *vars[] = {expr_var(cx, "h"), expr_var(cx, "v"), expr_var(cx, "c")};
    Substitution pixel = at_pixel(tiles, band, vars, tiles->channel);
    const Expr *data = tiles->sum->data, *element = expr_substitute(cx, data, &pixel);
    const Scope *scope = scope_bound(cx, NULL, band, (Range){0, tiles->rows / tiles->band_rows - 1});
    for (int i = 0; i < 2 && !cx->failed; i++)
        scope = scope_bound(cx, scope, vars[i], (Range){0, padded->shape[i]->value.integer - 1});
    const Expr *inside = sum_overhang(cx, tiles->sum, scope, element).inside;
    for (int i = 0; i < 2 && !cx->failed; i++) { /* data that the sum never reads would spoil the last tiles */
        int axis = tiles->window[i].axis;
        int64_t last = range_of(cx, scope_at(cx, tiles->sum->kernel, tiles->sum->store), data->args[axis]).max;
        if (last <
            int64_min(range_of(cx, scope, element->args[axis]).max, data->buffer->shape[axis]->value.integer - 1))
            inside = expr_and(cx, inside, expr_with(cx, OP_LE, element->args[axis], last));
    }
    const Expr *value = expr_cast(cx, padded->type, element);
    value = tiles->sum->zero_point ? expr_plus(cx, value, -tiles->sum->zero_point) : value;
    value = expr_select(cx, inside, value, expr_int(cx, padded->type, 0));
    return stmt_nest(cx, 3, vars, padded->shape, stmt_store(cx, expr_load(cx, padded, vars), value));
}

static const Stmt *multiply(Context *cx, const Buffer *spread, const Buffer *weights, const Buffer *mixed)
{
    const Expr *vars[] = {expr_var(cx, "th"), expr_var(cx, "tv"), expr_var(cx, "p"), expr_var(cx, "o")};
    const Expr *channel = expr_var(cx, "c");
    const Expr *data = expr_load(cx, spread, (const Expr *[]){vars[0], vars[1], vars[2], channel});
    const Expr *weight = expr_load(cx, weights, (const Expr *[]){vars[2], vars[3], channel});
    const Expr *term = expr_mul(cx, expr_cast(cx, mixed->type, data), expr_cast(cx, mixed->type, weight));
    const Stmt *store = stmt_store(cx, expr_load(cx, mixed, vars), expr_reduce(cx, OP_ADD, term, &channel, 1));
    return stmt_nest(cx, 4, vars, mixed->shape, stmt_loop(cx, channel, weights->shape[2], store));
}

/* An odd factor has an inverse modulo 2^32, which Newton's steps find. */
static const Expr *without_scale(Context *cx, const Algorithm *algorithm, const Expr *total)
{
    if (!algorithm->shift)
        return total;
    uint32_t odd = (uint32_t)algorithm->odd_factor, inverse = odd;
    while (odd * inverse != 1)
        inverse *= 2 - odd * inverse;
    return expr_with(cx, OP_SHR, expr_with(cx, OP_MUL, total, (int32_t)inverse), algorithm->shift);
}

/* The sum's own store, with its epilogue. */
static const Stmt *store_band(const Tiles *tiles, const Expr *band, const Buffer *whole)
{
    Context *cx = tiles->cx;
    const Expr *vars[] = {expr_var(cx, "h"), expr_var(cx, "v"), expr_var(cx, "o")};
    Substitution pixel = at_pixel(tiles, band, vars, tiles->output);
    const Stmt *store = stmt_replace_expr(cx, tiles->sum->store, tiles->sum->reduce,
                                          without_scale(cx, tiles->algorithm, expr_load(cx, whole, vars)));
    const Expr *is_in_image =
        expr_with(cx, OP_LT, expr_substitute(cx, tiles->window[0].position, &pixel), tiles->height);
    const Expr *extents[] = {expr_with(cx, OP_MIN, whole->shape[0], tiles->height), expr_index(cx, tiles->width),
                             whole->shape[2]};
    return stmt_nest(cx, 3, vars, extents, stmt_guard(cx, is_in_image, stmt_substitute(cx, store, &pixel)));
}

static const Buffer *declare(Tiles *tiles, StmtList *body, const char *name, Type type, int rank, const int64_t *shape)
{
    const Buffer *buffer =
        buffer_of_shape(tiles->cx, map_claim_name(tiles->cx, &tiles->names, name), type, rank, shape);
    vec_push(tiles->cx, body, stmt_let(tiles->cx, buffer));
    return buffer;
}

static const Stmt *all_bands(Tiles *tiles, const Buffer *weights)
{
    Context *cx = tiles->cx;
    const Algorithm *algorithm = tiles->algorithm;
    int64_t height = tiles->band_rows * algorithm->results, width = tiles->columns * algorithm->results;
    int64_t points = (int64_t)algorithm->points * algorithm->points;
    const Expr *band = expr_var(cx, "band");
    StmtList body = {0};
    const Buffer *padded = declare(tiles, &body, "padded", tiles->factor_type, 3,
                                   (int64_t[]){height + TAPS - 1, width + TAPS - 1, tiles->channels});
    vec_push(cx, &body, copy_band(tiles, band, padded));
    const Buffer *spread = declare(tiles, &body, "spread", tiles->factor_type, 4,
                                   (int64_t[]){tiles->band_rows, tiles->columns, points, tiles->channels});
    vec_push(cx, &body, transform(tiles, algorithm->data, algorithm->points, padded, spread));
    const Buffer *mixed = declare(tiles, &body, "mixed", tiles->sum_type, 4,
                                  (int64_t[]){tiles->band_rows, tiles->columns, points, tiles->outputs});
    vec_push(cx, &body, multiply(cx, spread, weights, mixed));
    const Buffer *whole =
        declare(tiles, &body, "whole", tiles->sum_type, 3, (int64_t[]){height, width, tiles->outputs});
    vec_push(cx, &body, transform(tiles, algorithm->output, algorithm->results, mixed, whole));
    vec_push(cx, &body, store_band(tiles, band, whole));
    const Stmt *bands = stmt_loop(cx, band, expr_index(cx, tiles->rows / tiles->band_rows), stmt_seq(cx, body));
    for (int i = tiles->batch.count - 1; i >= 0; i--)
        bands = loop_with_body(cx, stmt_find_loop(tiles->sum->nest, tiles->batch.items[i]), bands);
    return bands;
}

/* A dot product of bytes that is wider than that of i16 would win back most of the gain. */
static bool multiplies_bytes_as_i16(Context *cx, const Target *target)
{
    static const int64_t wanted[DIRECTION_COUNT] = {64, 64, 64, 1};
    int64_t of_bytes = 0, of_i16 = 0;
    vec_each (instr, target->instrs) {
        ProductInstr product;
        if (!instr_multiplies(cx, *instr) || product_read_instr(cx, *instr, false, wanted, &product))
            continue;
        int64_t products = product.extents[ROWS] * product.extents[COLUMNS] * product.extents[DEPTH];
        if (product.operands[WEIGHTS]->within || type_is_nibble(product.operands[WEIGHTS]->type))
            continue; /* it is only for some weights */
        if (type_bytes(product.operands[DATA]->type) == 1)
            of_bytes = int64_max(of_bytes, products);
        else if (product.operands[DATA]->type == TYPE_I16 && product.operands[WEIGHTS]->type == TYPE_I16)
            of_i16 = int64_max(of_i16, products);
    }
    return of_i16 && of_i16 >= of_bytes && target->l2_bytes && !target->device && !target->unit;
}

/* False if the sum is of a kind that has no such form. */
static bool read_types(Tiles *tiles, const Target *target)
{
    const ProductSum *sum = tiles->sum;
    tiles->sum_type = tiles->factor_type = sum->reduce->type;
    tiles->weight = sum->weights;
    if (tiles->sum_type != TYPE_I32 || sum->weights->kind != EXPR_CAST || type_bytes(sum->data->type) != 1 ||
        !type_is_integer(sum->data->type))
        return tiles->sum_type == TYPE_F32;
    tiles->factor_type = TYPE_I16;
    tiles->weight = sum->weights->args[0];
    Range data = range_of_data(sum);
    return tiles->weight->type == TYPE_I8 && data.min <= 0 && data.max >= 0 &&
           multiplies_bytes_as_i16(tiles->cx, target);
}

bool rewrite_by_winograd(const Rewriting *rewriting, const ProductSum *sum)
{
    Context *cx = rewriting->cx;
    Layer *layer = rewriting->layer;
    Tiles tiles = {cx, sum, .window = sum->window.items};
    if (sum->window.count != 2 || sum_is_per_channel(sum) ||
        (sum_extent(cx, sum, tiles.window[0].tap) == 1 && sum_extent(cx, sum, tiles.window[1].tap) == 1) ||
        !read_types(&tiles, rewriting->target))
        return false;
    const char *why_not = obstacle(rewriting, &tiles);
    remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, "Winograd's algorithm", why_not, NULL});
    if (why_not || cx->failed)
        return false;
    const Buffer *plain = tiles.weight->buffer;
    Tensor *transformed = transformed_weights(&tiles, layer_constant(layer, plain));
    Buffer *weights = tensor_as_buffer(cx, plain->name, transformed);
    tiles.names = kernel_names(cx, sum_replace(cx, sum, stmt_empty()));
    layer->kernel = sum_replace(cx, sum, all_bands(&tiles, weights));
    layer_add_input(cx, layer, weights, transformed, plain);
    layer->needs_rewrite_step |= !type_is_float(tiles.sum_type);
    return true;
}
