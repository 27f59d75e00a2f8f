#include "run/compare.h"

#include "base/text.h"

#include <float.h>
#include <math.h>

/* Rounding errors add up like a random walk. The factors leave room for bad luck and for the rest of the formula. */
double compare_tolerance(Type type, int64_t terms)
{
    return (type == TYPE_F32 ? FLT_EPSILON : DBL_EPSILON) * 16 * (4 + sqrt((double)terms));
}

double compare_largest_float(const Tensor *like, const void *data)
{
    double largest = 0;
    for (int64_t i = 0, count = type_is_float(like->type) ? tensor_elements(like) : 0; i < count; i++) {
        double size = fabs(scalar_load(like->type, data, i).real);
        if (isfinite(size) && size > largest)
            largest = size;
    }
    return largest;
}

static bool agree(Type type, Scalar a, Scalar b, double slack)
{
    if (!type_is_float(type))
        return a.integer == b.integer;
    return a.real == b.real || (isnan(a.real) && isnan(b.real)) || fabs(a.real - b.real) <= slack;
}

static const char *element_text(Context *cx, const Tensor *tensor, int64_t position)
{
    const char *subscripts = "";
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        subscripts = cx_format(cx, "%s%lld%s%s", axis ? ", " : "[", (long long)(position % tensor->shape[axis]),
                               subscripts, *subscripts ? "" : "]");
        position /= tensor->shape[axis];
    }
    return cx_format(cx, "%s%s", tensor->name, subscripts);
}

const char *compare_tensors(Context *cx, const Tensor *like, const void *actual, const void *expected, double tolerance,
                            double least_scale)
{
    Type type = like->type;
    double slack = tolerance * fmax(least_scale, compare_largest_float(like, expected));
    int64_t count = tensor_elements(like), differing = 0, first = 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        if (!agree(type, scalar_load(type, actual, i), scalar_load(type, expected, i), slack)) {
            differing++;
            first = i;
        }
    }
    if (!differing)
        return NULL;
    return cx_format(cx, "%s is %s, but should be %s (%lld of %lld elements differ%s)", element_text(cx, like, first),
                     scalar_text(cx, type, scalar_load(type, actual, first)),
                     scalar_text(cx, type, scalar_load(type, expected, first)), (long long)differing, (long long)count,
                     differing == 1 ? "s" : "");
}
