/* The image is cut into tiles of m x m results, each of which reads (m + 2) x (m + 2) pixels d. Then
 *
 *     results = A' [ sum over channels of (G w G') * (B' d B) ] A
 *
 * takes (m + 2)^2 products for each tile and pair of channels, in place of 9 m^2: 4 times fewer for m = 4. The sums are
 * a batch of matrix products, which the rules schedule like any other. The interpolation points are 0, 1, -1 and
 * infinity for m = 2. For m = 4 they are 0, infinity, and plus and minus 5/8 and 3/2, which round several times less
 * than the usual 1 and 2. A large image goes through all the steps a band of tiles at a time, to stay in the cache. */
#include "ops/winograd.h"

#include "ir/linear.h"

#include <math.h>

enum { MOST_POINTS = 6, TAPS = 3, LEAST_CHANNELS = 16, BAND_BYTES = 1 << 20, LEAST_TILES_IN_BAND = 24 };

typedef struct Algorithm {
    int results, points;
    int least_pairs, least_pixels;           /* in smaller layers the gain is not worth the rounding */
    double data[MOST_POINTS][MOST_POINTS];   /* B' */
    double weights[MOST_POINTS][TAPS];       /* G */
    double output[MOST_POINTS][MOST_POINTS]; /* A' */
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
     {{1, 1, 1, 0}, {0, 1, -1, -1}}},
    {4, 6, 1024, 144,
     {{A * A * B * B, 0, -A * A - B * B, 0, 1, 0}, {0, -A * B * B, -B * B, A, 1, 0}, {0, A * B * B, -B * B, -A, 1, 0},
      {0, -A * A * B, -A * A, B, 1, 0}, {0, A * A * B, -A * A, -B, 1, 0}, {0, A * A * B * B, 0, -A * A - B * B, 0, 1}},
     {{1 / (A * A * B * B), 0, 0}, POWERS(A, B), POWERS(-A, B), POWERS(B, A), POWERS(-B, A), {0, 0, 1}},
     {{1, 1, 1, 1, 1, 0}, {0, A, -A, B, -B, 0}, {0, A * A, A * A, B * B, B * B, 0}, {0, A * A * A, -A * A * A, B * B * B, -B * B * B, 1}}},
};
/* clang-format on */

typedef struct Tiles {
    const Algorithm *algorithm;
    int64_t batch, rows, columns, channels, outputs;
    int64_t band_rows;
} Tiles;

/* In multiply-adds at full speed. A core does about 14 while one weight streams in from memory, most of it meanwhile,
 * and 20 while a transformed value is made and goes to the cache and back. */
static double cost_of(double products, double weights, double transformed)
{
    return fmax(products, 14 * weights) + 2 * weights + 20 * transformed;
}

/* Each band reads all the weights, so it must have enough tiles to repay that. */
static int64_t rows_in_band(const Tiles *tiles)
{
    int points = tiles->algorithm->points;
    double row_bytes = 4.0 * points * points * (double)tiles->columns * (double)(tiles->channels + tiles->outputs);
    int64_t best = tiles->rows;
    for (int64_t bands = 2; bands <= tiles->rows && (double)best * row_bytes > BAND_BYTES; bands++) {
        int64_t rows = tiles->rows / bands;
        if (rows * tiles->columns < LEAST_TILES_IN_BAND)
            break;
        best = tiles->rows % bands ? best : rows;
    }
    return best;
}

static bool choose_tiles(const Layer *layer, const Window *window, Tiles *best)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    double pairs = (double)w->shape[0] * (double)w->shape[3];
    double pixels = (double)x->shape[0] * (double)window->axes[0].output * (double)window->axes[1].output;
    double least = 0.9 * cost_of(pixels * TAPS * TAPS * pairs, TAPS * TAPS * pairs, 0);
    for (int i = 0; i < COUNT_OF(algorithms); i++) {
        const Algorithm *algorithm = &algorithms[i];
        Tiles tiles = {algorithm,
                       x->shape[0],
                       ceil_div(window->axes[0].output, algorithm->results),
                       ceil_div(window->axes[1].output, algorithm->results),
                       w->shape[3],
                       .outputs = w->shape[0]};
        tiles.band_rows = rows_in_band(&tiles);
        double points = algorithm->points * algorithm->points;
        double values = points * (double)tiles.batch * (double)tiles.rows * (double)tiles.columns;
        double cost = cost_of(values * pairs, points * pairs, values * (double)(tiles.channels + tiles.outputs));
        if (cost < least && pixels >= algorithm->least_pixels && pairs >= algorithm->least_pairs &&
            tiles.channels >= LEAST_CHANNELS && tiles.outputs >= LEAST_CHANNELS) {
            least = cost;
            *best = tiles;
        }
    }
    return best->algorithm;
}

static bool suits(const Layer *layer, const Window *window)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    for (int i = 0; i < 2; i++)
        if (window->axes[i].taps != TAPS || window->axes[i].stride != 1 || window->axes[i].dilation != 1)
            return false;
    return layer->may_use_fast_algorithm && w->type == TYPE_F32 && w->data && w->shape[3] == x->shape[3];
}

static void define_weights(Definition *definition, const Tiles *tiles)
{
    const Algorithm *algorithm = tiles->algorithm;
    const Tensor *w = definition->layer->inputs.items[1];
    int points = algorithm->points;
    Tensor *transformed = tensor_new(definition->cx, cx_format(definition->cx, "%s_transformed", w->name), TYPE_F32, 3,
                                     (int64_t[]){(int64_t)points * points, tiles->outputs, tiles->channels});
    float *values = cx_alloc_data(definition->cx, (size_t)tensor_bytes(transformed));
    for (int64_t pair = 0, pairs = tiles->outputs * tiles->channels; values && pair < pairs; pair++) {
        int64_t first = pair / tiles->channels * TAPS * TAPS * tiles->channels + pair % tiles->channels;
        double half[MOST_POINTS][TAPS] = {{0}};
        for (int tap = 0; tap < TAPS * TAPS; tap++) {
            double weight = scalar_load(TYPE_F32, w->data, first + tap * tiles->channels).real;
            for (int a = 0; a < points; a++)
                half[a][tap % TAPS] += algorithm->weights[a][tap / TAPS] * weight;
        }
        for (int point = 0; point < points * points; point++) {
            const double *row = half[point / points], *factors = algorithm->weights[point % points];
            values[point * pairs + pair] = (float)(row[0] * factors[0] + row[1] * factors[1] + row[2] * factors[2]);
        }
    }
    transformed->data = values;
    transformed->owns_data = true;
    define_input(definition, "w", transformed);
}

/* The even terms and the odd ones apart: rows for opposite points then share both halves. */
static const char *combination(Context *cx, const double *factors, int count, const char *const *terms)
{
    const char *halves[2] = {NULL, NULL};
    double signs[2] = {0, 0};
    for (int i = count - 1; i >= 0; i--) {
        if (factors[i] == 0)
            continue;
        double *sign = &signs[i % 2];
        *sign = *sign != 0 ? *sign : copysign(1, factors[i]);
        double factor = factors[i] * *sign;
        const char *term = factor == 1 ? terms[i] : cx_format(cx, "%s * %s", text_of_real(cx, factor, true), terms[i]);
        if (halves[i % 2] && factor == -1)
            halves[i % 2] = cx_format(cx, "%s - %s", halves[i % 2], terms[i]);
        else
            halves[i % 2] = halves[i % 2] ? cx_format(cx, "%s + %s", halves[i % 2], term) : term;
    }
    if (!halves[0] || !halves[1])
        return cx_format(cx, "%s(%s)", signs[0] + signs[1] < 0 ? "-" : "", halves[0] ? halves[0] : halves[1]);
    int first = signs[0] < 0;
    return cx_format(cx, "%s(%s) %s (%s)", signs[first] < 0 ? "-" : "", halves[first], signs[!first] < 0 ? "-" : "+",
                     halves[!first]);
}

typedef const char *Place(Context *cx, const Tiles *tiles, int row, int column);

static const char *pixel(Context *cx, const Tiles *tiles, const char *buffer, int row, int column)
{
    int step = tiles->algorithm->results;
    return cx_format(cx, "%s[%d * th + %d, %d * tv + %d, c]", buffer, step, row, step, column);
}

static const char *input_pixel(Context *cx, const Tiles *tiles, int row, int column)
{
    return pixel(cx, tiles, "padded", row, column);
}

static const char *result_pixel(Context *cx, const Tiles *tiles, int row, int column)
{
    return pixel(cx, tiles, "whole", row, column);
}

static const char *data_point(Context *cx, const Tiles *tiles, int row, int column)
{
    return cx_format(cx, "spread[th, tv, %d, c]", row * tiles->algorithm->points + column);
}

static const char *product_point(Context *cx, const Tiles *tiles, int row, int column)
{
    return cx_format(cx, "mixed[th, tv, %d, c]", row * tiles->algorithm->points + column);
}

/* to = matrix * from * matrix', for each tile and channel. */
static void define_transform(Definition *definition, const Tiles *tiles, const double (*matrix)[MOST_POINTS], int rows,
                             int64_t channels, Place *from, Place *to)
{
    Context *cx = definition->cx;
    Text *body = &definition->body;
    int points = tiles->algorithm->points;
    const char *half[MOST_POINTS][MOST_POINTS] = {{0}}, *terms[MOST_POINTS] = {0};
    text_line(body, "for th < %" PRId64 " { for tv < %" PRId64 " { for c < %" PRId64 " {", tiles->band_rows,
              tiles->columns, channels);
    for (int column = 0; column < points; column++) {
        for (int row = 0; row < points; row++)
            terms[row] = from(cx, tiles, row, column);
        for (int row = 0; row < rows; row++) {
            half[row][column] = cx_format(cx, "t%d%d", row, column);
            text_line(body, "let %s = %s", half[row][column], combination(cx, matrix[row], points, terms));
        }
    }
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < rows; column++)
            text_line(body, "%s = %s", to(cx, tiles, row, column), combination(cx, matrix[column], points, half[row]));
    text_line(body, "} } }");
}

static void declare(Definition *definition, const char *name, int rank, const int64_t *shape)
{
    text_line(&definition->body, "let %s: f32%s", name, integers_text(definition->cx, shape, rank));
}

static void define_band(Definition *definition, const Tiles *tiles, const Window *window)
{
    Context *cx = definition->cx;
    const Algorithm *algorithm = tiles->algorithm;
    int64_t height = tiles->band_rows * algorithm->results, width = tiles->columns * algorithm->results;
    int64_t points = (int64_t)algorithm->points * algorithm->points;
    const char *row = cx_format(cx, "%" PRId64 " * band + h", height);
    Window whole = *window;
    whole.axes[0].after = tiles->rows * algorithm->results + TAPS - 1 - whole.axes[0].before - whole.axes[0].input;
    whole.axes[1].after = width + TAPS - 1 - whole.axes[1].before - whole.axes[1].input;
    declare(definition, "padded", 3, (int64_t[]){height + TAPS - 1, width + TAPS - 1, tiles->channels});
    text_line(&definition->body, "padded[h, v, c] = %s",
              window_read(cx, &whole, (const char *[]){row, "v"}, "", "", "0"));
    declare(definition, "spread", 4, (int64_t[]){tiles->band_rows, tiles->columns, points, tiles->channels});
    define_transform(definition, tiles, algorithm->data, algorithm->points, tiles->channels, input_pixel, data_point);
    declare(definition, "mixed", 4, (int64_t[]){tiles->band_rows, tiles->columns, points, tiles->outputs});
    text_line(&definition->body, "mixed[th, tv, p, o] = sum[c < %" PRId64 "](spread[th, tv, p, c] * w[p, o, c])",
              tiles->channels);
    declare(definition, "whole", 3, (int64_t[]){height, width, tiles->outputs});
    define_transform(definition, tiles, algorithm->output, algorithm->results, tiles->outputs, product_point,
                     result_pixel);
    const char *value = definition->layer->inputs.count > 2 ? "bias[o] + whole[h, v, o]" : "whole[h, v, o]";
    text_line(&definition->body,
              "for h < %" PRId64 " { for v < %" PRId64 " { for o < %" PRId64 " { if %s < %" PRId64
              " { y[n, %s, v, o] = %s } } } }",
              int64_min(height, window->axes[0].output), window->axes[1].output, tiles->outputs, row,
              window->axes[0].output, row, activate_float(definition, value));
}

bool winograd_define(Definition *definition, const Window *window)
{
    const Layer *layer = definition->layer;
    Tiles tiles = {0};
    if (!suits(layer, window) || !choose_tiles(layer, window, &tiles))
        return false;
    definition->macs = tensor_elements(definition->result) * TAPS * TAPS * tiles.channels;
    define_input(definition, "x", layer->inputs.items[0]);
    define_weights(definition, &tiles);
    if (layer->inputs.count > 2)
        define_input(definition, "bias", layer->inputs.items[2]);
    text_line(&definition->body, "for n < %" PRId64 " { for band < %" PRId64 " {", tiles.batch,
              tiles.rows / tiles.band_rows);
    define_band(definition, &tiles, window);
    text_line(&definition->body, "} }");
    return true;
}
