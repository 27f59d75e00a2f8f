/* Fast Fourier transforms along the last axis, a row at a time. A complex number is a last axis of 2.
 *
 * The stages are Stockham's, which need no reordering. After one there are `count` transforms of length `span`, each of
 * every count-th point, and the next joins them `radix` at a time. Whichever of the two numbers is larger runs along
 * memory, so that every stage has a long inner loop. A length with a large prime factor becomes a convolution, by
 * Bluestein's method. An even number of real points is taken as half as many complex ones. */
#include "ops/butterflies.h"

#include <complex.h>
#include <math.h>

enum { LONGEST_TRANSFORM = 1 << 22 };

typedef enum LineKind {
    LINE_LOCAL,   /* [2, points] */
    LINE_COMPLEX, /* [rows, points, 2] */
    LINE_PAIRED,  /* [rows, reals], of which each two make a point */
    LINE_REAL,    /* [rows, points] */
} LineKind;

/* Points in a row of the input, of the result, or of a local. Past its end it reads as 0. */
typedef struct Line {
    const Buffer *buffer;
    LineKind kind;
    int64_t length; /* along its axis */
    double gain;    /* unless 0, what is stored is multiplied by it */
} Line;

typedef struct Transform {
    Context *cx;
    Fourier fourier;
    const Expr *row;
    int64_t points;
    const Buffer *locals[2];
    int stages;
} Transform;

/* Returns what is left, which is 1 unless there is a prime factor over `largest`. */
static int64_t factorize(Context *cx, int64_t length, int largest, IntList *radices)
{
    for (int radix = 4; radix <= largest; radix = radix == 4 ? 2 : radix == 2 ? 3 : radix + 2)
        for (; length % radix == 0; length /= radix)
            vec_push(cx, radices, radix);
    return length;
}

/* That of the stages: the length itself, or that of its convolution. */
static int64_t working_length(Context *cx, int64_t points)
{
    int64_t length = 1;
    while (length < 2 * points - 1)
        length *= 2;
    return factorize(cx, points, LARGEST_RADIX, &(IntList){0}) == 1 ? points : length;
}

static const Expr *element(const Transform *transform, Line line, const Expr *position, int part)
{
    Context *cx = transform->cx;
    if (line.kind == LINE_LOCAL)
        return AT(cx, line.buffer, expr_index(cx, part), position);
    return AT(cx, line.buffer, transform->row, position, expr_index(cx, part));
}

static const Expr *position_of(Context *cx, Line line, const Expr *point, int part)
{
    return line.kind == LINE_PAIRED ? plus_constant(cx, times_constant(cx, point, 2), part) : point;
}

static Complex load(const Transform *transform, Line line, const Expr *point)
{
    Context *cx = transform->cx;
    const Expr *parts[2], *zero = expr_int(cx, transform->fourier.type, 0);
    int64_t needed = line.kind == LINE_LOCAL ? working_length(cx, transform->points)
                                             : transform->points * (line.kind == LINE_PAIRED ? 2 : 1);
    for (int part = 0; part < 2; part++) {
        const Expr *position = position_of(cx, line, point, part);
        const Expr *value = line.kind == LINE_REAL && part ? zero : element(transform, line, position, part);
        if (line.length < needed)
            value = expr_select(cx, expr_with(cx, OP_LT, position, line.length), value, zero);
        parts[part] = fourier_widened(&transform->fourier, value);
    }
    return (Complex){parts[0], parts[1]};
}

/* Several stores need a loop that lasts. */
static void store(const Transform *transform, Line line, const Expr *point, Complex value)
{
    Context *cx = transform->cx;
    Type type = transform->fourier.type;
    for (int part = 0; part < (line.kind == LINE_REAL ? 1 : 2); part++) {
        const Expr *stored = expr_cast(cx, type, part ? value.im : value.re);
        define_store(transform->fourier.definition, NULL,
                     element(transform, line, position_of(cx, line, point, part), part),
                     line.gain != 0 ? expr_mul(cx, stored, real_number(cx, type, line.gain)) : stored);
    }
}

/* A local that is not `busy`. */
static Line spare_line(Transform *transform, Line busy)
{
    int which = busy.buffer && busy.buffer == transform->locals[0];
    int64_t shape[] = {2, working_length(transform->cx, transform->points)};
    if (!transform->locals[which])
        transform->locals[which] =
            define_local(transform->fourier.definition, which ? "other" : "work", transform->fourier.type, 2, shape);
    return (Line){transform->locals[which], LINE_LOCAL, shape[1], 0};
}

static const Expr *open_loop(Transform *transform, const char *letter, int64_t extent)
{
    return define_loop(transform->fourier.definition, cx_format(transform->cx, "%s%d", letter, transform->stages),
                       extent);
}

static double complex *new_numbers(Context *cx, int64_t count)
{
    return cx_alloc_data(cx, sizeof(double complex) * (size_t)count);
}

static double complex unit(const Transform *transform, double angle)
{
    return cos(angle) + (transform->fourier.is_inverse ? 1 : -1) * sin(angle) * (double complex)I;
}

/* Constant points, with all the real parts first. `values` is NULL after an error. */
static const Buffer *define_table(Transform *transform, const char *name, const double complex *values, int64_t count)
{
    Context *cx = transform->cx;
    const Fourier *fourier = &transform->fourier;
    void *data = cx_alloc_data(cx, (size_t)(2 * count * type_bytes(fourier->type)));
    for (int64_t i = 0; values && data && i < count; i++) {
        scalar_store(fourier->type, data, i, fourier_fraction(fourier, creal(values[i])));
        scalar_store(fourier->type, data, count + i, fourier_fraction(fourier, cimag(values[i])));
    }
    return define_constant(fourier->definition, cx_format(cx, "%s%d", name, transform->stages), fourier->type,
                           2 * count, data);
}

static Complex times_entry(Transform *transform, Complex value, const Buffer *table, const Expr *point)
{
    Context *cx = transform->cx;
    Fourier *fourier = &transform->fourier;
    const Expr *re = fourier_widened(fourier, AT(cx, table, point));
    const Expr *im = fourier_widened(fourier, AT(cx, table, plus_constant(cx, point, buffer_elements(table) / 2)));
    return complex_mul(fourier, complex_let(fourier, value), (Complex){re, im});
}

typedef struct Shape {
    int64_t span, count;
} Shape;

static const Expr *place(Context *cx, Shape shape, const Expr *k, const Expr *s)
{
    return shape.count >= shape.span ? expr_add(cx, times_constant(cx, k, shape.count), s)
                                     : expr_add(cx, times_constant(cx, s, shape.span), k);
}

static const Buffer *define_twiddles(Transform *transform, Shape after, int radix)
{
    int64_t span = after.span / radix, count = (radix - 1) * span;
    double complex *values = new_numbers(transform->cx, count);
    for (int64_t i = 0; values && i < count; i++) {
        int64_t turn = (i / span + 1) * (i % span) * after.count;
        values[i] = unit(transform, 2 * PI * (double)turn / (double)(after.span * after.count));
    }
    return define_table(transform, "twiddles", values, count);
}

/* The first stage's twiddles are all 1. The nearest fraction to that leaves a shrunk integer as it is, too. */
static void define_stage(Transform *transform, Shape before, int radix, Line from, Line to)
{
    Context *cx = transform->cx;
    Fourier *fourier = &transform->fourier;
    Shape after = {before.span * radix, before.count / radix};
    transform->stages++;
    const Buffer *twiddles = before.span > 1 ? define_twiddles(transform, after, radix) : NULL;
    bool runs_across = before.count >= before.span;
    const Expr *k = runs_across ? open_loop(transform, "k", before.span) : NULL;
    const Expr *s = open_loop(transform, "s", after.count);
    k = k ? k : open_loop(transform, "k", before.span);
    Complex points[LARGEST_RADIX];
    for (int q = 0; q < radix; q++) {
        Complex point = load(transform, from, place(cx, before, k, plus_constant(cx, s, q * after.count)));
        point = complex_shrunk(fourier, point, radix);
        if (q && twiddles)
            point = times_entry(transform, point, twiddles, plus_constant(cx, k, (q - 1) * before.span));
        points[q] = complex_let(fourier, point);
    }
    define_butterfly(fourier, radix, points);
    for (int t = 0; t < radix; t++)
        store(transform, to, place(cx, after, plus_constant(cx, k, t * before.span), s), points[t]);
    define_end(fourier->definition);
    define_end(fourier->definition);
}

/* Returns where the result is: in `to` if that has a buffer, or else in a local. */
static Line define_stages(Transform *transform, Line from, Line to)
{
    Context *cx = transform->cx;
    Shape shape = {1, working_length(cx, transform->points)};
    IntList radices = {0};
    factorize(cx, shape.count, LARGEST_RADIX, &radices);
    if (!radices.count)
        vec_push(cx, &radices, 1);
    for (int i = radices.count - 1; i >= 0 && !cx->failed; i--) {
        Line next = !i && to.buffer ? to : spare_line(transform, from);
        define_stage(transform, shape, radices.items[i], from, next);
        shape = (Shape){shape.span * radices.items[i], shape.count / radices.items[i]};
        from = next;
    }
    return from;
}

/* When building. `count` is a power of two. */
static void transform_numbers(const Transform *transform, const double complex *from, int64_t stride, int64_t count,
                              double complex *to)
{
    int64_t half = count / 2;
    *to = *from;
    if (!half)
        return;
    transform_numbers(transform, from, 2 * stride, half, to);
    transform_numbers(transform, from + stride, 2 * stride, half, to + half);
    for (int64_t k = 0; k < half; k++) {
        double complex turned = to[half + k] * unit(transform, PI * (double)k / (double)half);
        to[half + k] = to[k] - turned;
        to[k] += turned;
    }
}

/* Each of the first `count` points times its entry, perhaps with the conjugate taken before or after. */
static void define_products(Transform *transform, Line from, const Buffer *table, Line to, int conjugated)
{
    Fourier *fourier = &transform->fourier;
    transform->stages++;
    const Expr *j = open_loop(transform, "j", buffer_elements(table) / 2);
    Complex point = load(transform, from, j);
    point = times_entry(transform, conjugated < 0 ? complex_conjugate(fourier, point) : point, table, j);
    store(transform, to, j, conjugated > 0 ? complex_conjugate(fourier, point) : point);
    define_end(fourier->definition);
}

/* jk = (j^2 + k^2 - (k - j)^2) / 2, so between two products with a chirp there is a convolution with its conjugate.
 * The transform back is the same one between conjugates. */
static Line define_convolved(Transform *transform, Line from, Line to)
{
    enum { BEFORE = -1, NEVER, AFTER };
    Context *cx = transform->cx;
    int64_t points = transform->points, length = working_length(cx, points);
    double complex *chirp = new_numbers(cx, points), *filter = new_numbers(cx, length);
    double complex *response = new_numbers(cx, length);
    if (!chirp || !filter || !response)
        return from;
    for (int64_t j = 0; j < length; j++)
        filter[j] = 0;
    for (int64_t j = 0; j < points; j++) {
        chirp[j] = unit(transform, PI * (double)(j * j % (2 * points)) / (double)points);
        filter[j] = filter[(length - j) % length] = conj(chirp[j]) / (double)length;
    }
    transform_numbers(transform, filter, 1, length, response);
    const Buffer *chirps = define_table(transform, "chirp", chirp, points);
    Line line = spare_line(transform, from);
    define_products(transform, from, chirps, line, NEVER);
    line.length = points;
    from = define_stages(transform, line, (Line){0});
    line = spare_line(transform, from);
    define_products(transform, from, define_table(transform, "response", response, length), line, AFTER);
    from = define_stages(transform, line, (Line){0});
    to = to.buffer ? to : spare_line(transform, from);
    define_products(transform, from, chirps, to, BEFORE);
    return to;
}

static Line define_transform(Transform *transform, Line from, Line to)
{
    bool is_direct = working_length(transform->cx, transform->points) == transform->points;
    return (is_direct ? define_stages : define_convolved)(transform, from, to);
}

/* Between the transform of real points and that of the same points in pairs, in either direction. Point k goes with
 * point `points - k`; the first has no partner, and is left to the caller. */
static void define_untangling(Transform *transform, Line from, Line to)
{
    Context *cx = transform->cx;
    Fourier *fourier = &transform->fourier;
    int64_t points = transform->points, count = points / 2;
    if (!count)
        return;
    transform->stages++;
    double complex *values = new_numbers(cx, count);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = unit(transform, PI * ((double)(i + 1) / (double)points + 0.5));
    const Buffer *twiddles = define_table(transform, "twiddles", values, count);
    const Expr *i = open_loop(transform, "k", count), *k = plus_constant(cx, i, 1);
    const Expr *mirrored = expr_sub(cx, expr_index(cx, points - 1), i);
    Complex a = complex_let(fourier, complex_shrunk(fourier, load(transform, from, k), 2));
    Complex b = complex_conjugate(fourier, load(transform, from, mirrored));
    b = complex_let(fourier, complex_shrunk(fourier, b, 2));
    Complex even = complex_let(fourier, complex_add(fourier, a, b));
    Complex odd = times_entry(transform, complex_sub(fourier, a, b), twiddles, i);
    odd = complex_let(fourier, (Complex){fourier_wrapped(fourier, odd.re), fourier_wrapped(fourier, odd.im)});
    Complex results[] = {complex_add(fourier, even, odd),
                         {expr_sub(cx, even.re, odd.re), expr_sub(cx, odd.im, even.im)}};
    for (int side = 0; side < 2; side++) {
        Complex halved = {fourier_halved(fourier, results[side].re), fourier_halved(fourier, results[side].im)};
        store(transform, to, side ? mirrored : k, fourier->is_inverse ? results[side] : halved);
    }
    define_end(fourier->definition);
}

static int64_t length_of(Context *cx, const Layer *layer, int64_t fallback)
{
    return attribute_integer(cx, layer, "length", 1, fallback);
}

/* `x_axes` and `y_axes` are 2 for complex rows and 1 for real ones. */
static Transform begin_transform(Definition *definition, int x_axes, int y_axes, Line *from, Line *to)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0], *y = definition->result;
    int64_t given = x->shape[x->rank - x_axes], rows = tensor_elements(x) / given / x_axes;
    *from = (Line){.kind = x_axes == 2 ? LINE_COMPLEX : LINE_REAL, .length = given};
    *to = (Line){.kind = y_axes == 2 ? LINE_COMPLEX : LINE_REAL, .length = y->shape[y->rank - y_axes]};
    from->buffer = define_input(definition, "x", tensor_reshaped(cx, x, 1 + x_axes, (int64_t[]){rows, given, 2}));
    definition->result = tensor_reshaped(cx, y, 1 + y_axes, (int64_t[]){rows, to->length, 2});
    to->buffer = definition->y = tensor_as_buffer(cx, "y", definition->result);
    return (Transform){cx, {definition, x->type, false, 0}, .row = define_loop(definition, "i", rows)};
}

static void define_fft(Definition *definition)
{
    Line from, to;
    Transform transform = begin_transform(definition, 2, 2, &from, &to);
    transform.points = to.length;
    transform.fourier.is_inverse = attribute_flag(definition->cx, definition->layer, "inverse");
    to.gain = transform.fourier.is_inverse ? 1 / (double)to.length : 0;
    define_transform(&transform, from, to);
}

static void define_rfft(Definition *definition)
{
    Context *cx = definition->cx;
    Line from, to;
    Transform transform = begin_transform(definition, 1, 2, &from, &to);
    int64_t length = length_of(cx, definition->layer, from.length);
    transform.points = length % 2 ? length : length / 2;
    from.kind = length % 2 ? LINE_REAL : LINE_PAIRED;
    from = define_transform(&transform, from, (Line){0});
    if (length % 2) {
        const Expr *k = define_loop(definition, "k", to.length);
        store(&transform, to, k, load(&transform, from, k));
        return;
    }
    Complex first = complex_shrunk(&transform.fourier, load(&transform, from, expr_index(cx, 0)), 2);
    const Expr *zero = expr_int(cx, transform.fourier.type, 0);
    store(&transform, to, expr_index(cx, 0), (Complex){expr_add(cx, first.re, first.im), zero});
    store(&transform, to, expr_index(cx, transform.points), (Complex){expr_sub(cx, first.re, first.im), zero});
    define_untangling(&transform, from, to);
}

/* The whole spectrum of an odd number of real points, from its first half. */
static void define_mirroring(Transform *transform, Line from, Line to)
{
    Context *cx = transform->cx;
    const Expr *first = expr_index(cx, 0);
    store(transform, to, first, (Complex){load(transform, from, first).re, expr_int(cx, transform->fourier.type, 0)});
    if (transform->points == 1)
        return;
    const Expr *i = open_loop(transform, "k", transform->points / 2), *k = plus_constant(cx, i, 1);
    store(transform, to, k, load(transform, from, k));
    store(transform, to, expr_sub(cx, expr_index(cx, transform->points - 1), i),
          complex_conjugate(&transform->fourier, load(transform, from, k)));
    define_end(transform->fourier.definition);
}

static void define_irfft(Definition *definition)
{
    Context *cx = definition->cx;
    Line from, to;
    Transform transform = begin_transform(definition, 2, 1, &from, &to);
    Fourier *fourier = &transform.fourier;
    fourier->is_inverse = true;
    transform.points = to.length % 2 ? to.length : to.length / 2;
    to.gain = type_is_float(fourier->type) ? 1 / (double)to.length : 0;
    Line line = spare_line(&transform, from);
    if (to.length % 2) {
        from.length = from.length > to.length / 2 ? to.length : from.length;
        define_mirroring(&transform, from, line);
    } else {
        const Expr *a = load(&transform, from, expr_index(cx, 0)).re;
        const Expr *b = from.length > transform.points ? load(&transform, from, expr_index(cx, transform.points)).re
                                                       : expr_int(cx, a->type, 0);
        Complex first = {fourier_wrapped(fourier, expr_add(cx, a, b)), fourier_wrapped(fourier, expr_sub(cx, a, b))};
        store(&transform, line, expr_index(cx, 0), complex_shrunk(fourier, first, 2));
        define_untangling(&transform, from, line);
        to.kind = LINE_PAIRED;
    }
    define_transform(&transform, line, to);
}

/* Gives the result the axes of `x` that are not transformed, and returns the length; or 0 after an error. */
static int64_t infer_length(Context *cx, const Layer *layer, Tensor *result, int x_axes, int y_axes)
{
    const Tensor *x = layer->inputs.items[0];
    bool takes_fractions = x_axes != y_axes && (x->type == TYPE_I16 || x->type == TYPE_I32);
    if (!(takes_fractions ? require_plain(cx, layer, 0, result) : require_float(cx, layer, result)))
        return 0;
    if (x->rank < x_axes || (x_axes == 2 && x->shape[x->rank - 1] != 2) || x->rank - x_axes + y_axes > MAX_RANK)
        return cx_fail(cx, "`%s` is %s, but it must have the axes [..., points%s], and the result at most %d axes",
                       x->name, tensor_type_text(cx, x), x_axes == 2 ? ", 2" : "", MAX_RANK);
    int64_t given = x->shape[x->rank - x_axes], length = length_of(cx, layer, y_axes == 1 ? 2 * given - 2 : given);
    if (length < 1 || length > LONGEST_TRANSFORM)
        return cx_fail(cx, "a transform has from 1 to 2^22 points, not %" PRId64, length);
    if (takes_fractions &&
        (length % 2 || length < 4 || factorize(cx, length, LARGEST_INTEGER_RADIX, &(IntList){0}) > 1))
        return cx_fail(cx,
                       "a transform of integers cannot have %" PRId64 " points: it needs an even number from 4 on, "
                       "with no prime factor over 5",
                       length);
    take_shape(result, x);
    result->rank += y_axes - x_axes;
    result->shape[result->rank - 1] = 2;
    result->shape[result->rank - y_axes] = x_axes == 1 ? length / 2 + 1 : length;
    return length;
}

static bool infer_fft(Context *cx, const Layer *layer, Tensor *result)
{
    return infer_length(cx, layer, result, 2, 2);
}

static bool infer_rfft(Context *cx, const Layer *layer, Tensor *result)
{
    return infer_length(cx, layer, result, 1, 2);
}

static bool infer_irfft(Context *cx, const Layer *layer, Tensor *result)
{
    return infer_length(cx, layer, result, 2, 1);
}

const Operator fourier_operators[] = {
    {"fft", 1, 1, "length inverse", infer_fft, define_fft, 0,
     "The [Fourier transform](audio.md#transforms) of complex `x[..., points, 2]`, cut or padded with zeros to `length`"},
    {"rfft", 1, 1, "length", infer_rfft, define_rfft, 0,
     "That of real `x[..., points]`, as `[..., length / 2 + 1, 2]`"},
    {"irfft", 1, 1, "length", infer_irfft, define_irfft, 0, "Its inverse, as `[..., length]`"},
    {0},
};
