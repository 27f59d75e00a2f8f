/* Calls of operators on views. Those on constants are evaluated at once.
 *
 *     BUILD(builder, "gather", x, positions, with_int("axis", axis))       one operator, on all the arguments
 *     BUILD(builder, "add(mul(a, c), b)", row, column, width)              a recipe, which nests calls
 *     BUILD(builder, "sqrt(mean(square(a), ...))", x, attributes)
 *
 * A recipe is always a literal. Its letters are the arguments that are no attributes, in order, and `...` is those that
 * are. An argument may also be a list of views or of attributes. A view that is NULL is left out of its call, and a
 * number among a call's inputs takes the type of the tensors beside it.
 *
 * C leaves the order of a function's arguments open, so at most one of them may add layers: otherwise the graph would
 * depend on the compiler that built Tenon. */
#ifndef TENON_IMPORT_BUILD_H
#define TENON_IMPORT_BUILD_H

#include "import/view.h"
#include "ops/call.h"

typedef struct Argument {
    enum { ARGUMENT_VIEW, ARGUMENT_VALUE, ARGUMENT_LISTS } kind;
    const View *view;
    Value value; /* an attribute, if it has a keyword */
    ViewList views;
    ValueList values;
} Argument;
typedef Vec(Argument) ArgumentList;

Argument argument_of_view(const View *view);
Argument argument_of_views(ViewList views);
Argument argument_of_value(Value value);
Argument argument_of_values(ValueList values);
Argument argument_of_int(int64_t number);
Argument argument_of_real(double number);
Argument argument_of_word(const char *word);

/* clang-format off */
#define ARGUMENT(x) _Generic((x), \
    const View *: argument_of_view, ViewList: argument_of_views, Value: argument_of_value, \
    ValueList: argument_of_values, int: argument_of_int, long: argument_of_int, long long: argument_of_int, \
    float: argument_of_real, double: argument_of_real, const char *: argument_of_word, char *: argument_of_word)(x)
#define ARGUMENTS_1(x)      ARGUMENT(x)
#define ARGUMENTS_2(x, ...) ARGUMENT(x), ARGUMENTS_1(__VA_ARGS__)
#define ARGUMENTS_3(x, ...) ARGUMENT(x), ARGUMENTS_2(__VA_ARGS__)
#define ARGUMENTS_4(x, ...) ARGUMENT(x), ARGUMENTS_3(__VA_ARGS__)
#define ARGUMENTS_5(x, ...) ARGUMENT(x), ARGUMENTS_4(__VA_ARGS__)
#define ARGUMENTS_6(x, ...) ARGUMENT(x), ARGUMENTS_5(__VA_ARGS__)
#define ARGUMENTS_7(x, ...) ARGUMENT(x), ARGUMENTS_6(__VA_ARGS__)
#define EIGHTH(a, b, c, d, e, f, g, h, ...) h
#define ARGUMENTS(...) ((ArgumentList){(Argument[]){ \
    EIGHTH(__VA_ARGS__, ARGUMENTS_7, ARGUMENTS_6, ARGUMENTS_5, ARGUMENTS_4, ARGUMENTS_3, ARGUMENTS_2, ARGUMENTS_1, 0) \
    (__VA_ARGS__)}, EIGHTH(__VA_ARGS__, 7, 6, 5, 4, 3, 2, 1, 0), 0})
/* clang-format on */

#define OPERANDS(...) ((ViewList)LIST_OF(const View *, __VA_ARGS__))
#define BUILD(builder, recipe, ...) build(builder, recipe, ARGUMENTS(__VA_ARGS__))
const View *build(Builder *builder, const char *recipe, ArgumentList arguments);

/* A call on the views as they are, with no change of layout and no broadcasting. It is in no graph yet. */
Layer *layer_on_views(Builder *builder, const char *op, ArgumentList arguments);

/* `declared` gives the result's type and quantisation; if it is NULL, the first input does. NULL after an error. */
Tensor *build_layer(Builder *builder, Layer *layer, const Tensor *declared);

const View *build_cast(Builder *builder, const View *view, Type type);
const View *build_relabelled(Builder *builder, const View *view, Quantization quantization); /* the same bytes */
const View *build_concat(Builder *builder, ViewList parts, int axis);

/* Makes the view an output of the graph, with bytes of its own. */
Tensor *build_output(Builder *builder, const View *view, const char *name);

/* patterns.c. The graph must have its outputs, and no unused layers. */
void build_merge_patterns(Builder *builder);
Map graph_shared_tensors(Context *cx, const Graph *graph); /* those that are read twice, or are outputs */

#endif
