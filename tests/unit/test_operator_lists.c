/* The lists of operators in the docs are made from the tables. With TENON_REFRESH set, this rewrites them. */
#include "support.h"

#include "base/file.h"
#include "import/onnx/onnx.h"
#include "import/tflite/operators.h"
#include "ops/operator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_COLUMNS = 120 };

/* The list stands between two comments that have its name. */
static void check_list(Context *cx, const char *path, const char *name, const char *list)
{
    const char *page = source_read(cx, path)->text, *opening = cx_format(cx, "<!-- %s -->\n", name);
    const char *start = strstr(page, opening), *end = strstr(page, cx_format(cx, "<!-- end of %s -->", name));
    assert_true(start && end > start);
    start += strlen(opening);
    if (getenv("TENON_REFRESH")) {
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fprintf(file, "%.*s%s%s", (int)(start - page), page, list, end);
        assert_int_equal(fclose(file), 0);
    } else if (strcmp(cx_substring(cx, start, (size_t)(end - start)), list) != 0) {
        fail_msg("%s is out of date: run this test with TENON_REFRESH=1", path);
    }
}

static const char *table_cell(Context *cx, const char *text)
{
    Text cell = {.cx = cx};
    for (; *text; text++)
        text_printf(&cell, "%s%c", *text == '|' ? "\\" : "", *text);
    return text_string(&cell);
}

static const char *input_counts(Context *cx, const Operator *op)
{
    if (op->least_inputs == op->most_inputs)
        return cx_format(cx, "%d", op->least_inputs);
    return cx_format(cx, "%d to %d", op->least_inputs, op->most_inputs);
}

static void built_in_operators_are_listed(void **state)
{
    Context *cx = *state;
    Text list = {.cx = cx};
    text_add(&list, "| Operator | Inputs | Attributes | Meaning |\n|---|---|---|---|\n");
    NameList names = operator_names(cx);
    vec_each (name, names) {
        const Operator *op = operator_find(*name);
        const char *attributes = text_join(cx, text_words(cx, op->attributes), "` `");
        const char *meaning = table_cell(cx, op->meaning);
        if (op->properties & OPERATOR_IS_FORMULA)
            meaning = strchr(meaning, ';') ? "As in C" : cx_format(cx, "`%s`", meaning);
        text_printf(&list, "| `%s` | %s |%s | %s |\n", op->name, input_counts(cx, op),
                    *attributes ? cx_format(cx, " `%s`", attributes) : "", meaning);
    }
    check_list(cx, "docs/operators.md", "built-in operators", text_string(&list));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *paragraph(Context *cx, NameList names)
{
    Text text = {.cx = cx};
    size_t line_start = 0;
    if (names.items)
        qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
    for (int i = 0; i < names.count; i++) {
        bool wraps = text.length - line_start + strlen(names.items[i]) + 2 > LINE_COLUMNS;
        text_add(&text, !i ? "" : wraps ? "\n" : " ");
        line_start = wraps ? text.length : line_start;
        text_printf(&text, "%s%s", names.items[i], i < names.count - 1 ? "," : ".\n");
    }
    return text_string(&text);
}

static void tflite_operators_are_listed(void **state)
{
    check_list(*state, "docs/operators.md", "TFLite operators", paragraph(*state, tflite_supported_names(*state)));
}

static void onnx_operators_are_listed(void **state)
{
    Context *cx = *state;
    OnnxOperatorList operators = onnx_operators(cx);
    NameList names = {0};
    vec_each (op, operators) {
        NameList inputs = text_words(cx, (*op)->inputs), constants = {0};
        vec_each (input, inputs)
            if (strchr(*input, '!'))
                vec_push(cx, &constants, cx_substring(cx, *input, strcspn(*input, "?!")));
        vec_push(cx, &names,
                 constants.count ? cx_format(cx, "%s (`%s`)", (*op)->name, text_join(cx, constants, "` `"))
                                 : (*op)->name);
    }
    check_list(cx, "docs/onnx.md", "ONNX operators", paragraph(cx, names));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(built_in_operators_are_listed),
        TEST(tflite_operators_are_listed),
        TEST(onnx_operators_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
