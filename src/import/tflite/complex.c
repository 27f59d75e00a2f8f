/* TFLite's operators on COMPLEX64 tensors, which are f32 with a last axis of 2. */
#include "import/tflite/operators.h"

#include <string.h>

static bool is_complex(const TfliteNode *node, int position)
{
    return tflite_is_complex(tflite_stored_input(node, position));
}

static const View *part_of(TfliteNode *node, int position, int part)
{
    const View *x = node->inputs.items[position];
    if (is_complex(node, position))
        return view_index(node->cx, x, -1, part);
    return part ? view_full(node->cx, x->type, 0, x->rank, x->shape) : x;
}

static void import_rfft(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    ShortList lengths = tflite_list_of(node, 1, "lengths", 2);
    int rows = view_axis(node->cx, x, -2);
    if (lengths.items[0] >= 1 && lengths.items[0] < x->shape[rows])
        x = view_slice(node->cx, x, rows, 0, lengths.items[0], 1);
    x = BUILD(node->builder, "rfft(a, length=b)", x, lengths.items[1]);
    tflite_give(node, lengths.items[0] == 1 ? x : complex_transform(node->builder, x, rows, lengths.items[0], false));
}

static void import_part(TfliteNode *node)
{
    tflite_give(node, part_of(node, 0, !strcmp(node->op->name, "IMAG")));
}

static void import_magnitude(TfliteNode *node)
{
    const View *re = part_of(node, 0, 0);
    tflite_give(node, BUILD(node->builder, "sqrt(add(square(a), square(b)))", re, part_of(node, 0, 1)));
}

/* The node's operator, on one part of each complex input. */
static const View *apply_to_part(TfliteNode *node, int part)
{
    TfliteNode plain = *node;
    plain.inputs = (ViewList){0};
    plain.results = (TensorList){0};
    for (int i = 0; i < node->inputs.count; i++)
        vec_push(node->cx, &plain.inputs, is_complex(node, i) ? part_of(node, i, part) : node->inputs.items[i]);
    if (!node->cx->failed)
        node->op->import(&plain);
    return view_of(node->cx, plain.results.count && !node->cx->failed ? plain.results.items[0] : NULL);
}

static const View *product(TfliteNode *node)
{
    ViewList parts = OPERANDS(part_of(node, 0, 0), part_of(node, 0, 1), part_of(node, 1, 0), part_of(node, 1, 1));
    const View *re = BUILD(node->builder, "sub(mul(a, c), mul(b, d))", parts);
    return complex_of(node->builder, re, BUILD(node->builder, "add(mul(a, d), mul(b, c))", parts));
}

bool tflite_import_complex(TfliteNode *node)
{
    Builder *builder = node->builder;
    const char *name = node->op->name;
    bool gives_complex = false, takes_complex = false;
    for (int i = 0; i < node->declared.count; i++)
        gives_complex |= tflite_is_complex(tflite_stored_result(node, i));
    for (int i = 0; i < node->inputs.count; i++)
        takes_complex |= is_complex(node, i);
    if (!gives_complex && !takes_complex)
        return false;
    if (!strcmp(name, "RFFT2D") ? !is_complex(node, 0)
                                : !gives_complex && text_has_word("COMPLEX_ABS IMAG REAL", name)) {
        node->op->import(node);
    } else if (!strcmp(name, "SHAPE") || (!strcmp(name, "CAST") && !gives_complex)) {
        tflite_give(node, apply_to_part(node, 0));
    } else if (!strcmp(name, "CAST")) {
        const View *x = node->inputs.items[0];
        tflite_give(node, is_complex(node, 0) ? x : complex_of(builder, build_cast(builder, x, TYPE_F32), NULL));
    } else if (!gives_complex || !is_complex(node, 0)) {
        cx_fail(node->cx, "it does not support complex numbers");
    } else if (text_has_word("EXPAND_DIMS RESHAPE SQUEEZE", name)) {
        const View *form = apply_to_part(node, 0);
        form = view_broadcast(node->cx, view_new_axis(node->cx, form, form->rank), 1, (int64_t[]){2});
        tflite_give(node, view_reshape(builder, node->inputs.items[0], form->rank, form->shape));
    } else if (!strcmp(name, "MUL") && !tflite_flag(node, 0)) {
        tflite_give(node, product(node));
    } else if (text_has_word("ADD BROADCAST_TO CONCATENATION GATHER PACK PAD REVERSE_V2 SLICE STRIDED_SLICE SUB SUM "
                             "TILE TRANSPOSE",
                             name)) {
        const View *re = apply_to_part(node, 0);
        tflite_give(node, complex_of(builder, re, apply_to_part(node, 1)));
    } else {
        cx_fail(node->cx, "it does not support complex numbers");
    }
    return true;
}

const TfliteOperator tflite_complex_operators[] = {
    {"COMPLEX_ABS", 0, 1, 1, import_magnitude, NULL},
    {"IMAG", 0, 1, 1, import_part, NULL},
    {"REAL", 0, 1, 1, import_part, NULL},
    {"RFFT2D", 0, 2, 2, import_rfft, NULL},
    {0},
};
