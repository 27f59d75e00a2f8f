#include "support.h"

#include "interp/interp.h"
#include "ir/positions.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <glob.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int test_create_context(void **state)
{
    *state = cx_create();
    return *state ? 0 : -1;
}

int test_destroy_context(void **state)
{
    const char *error = cx_take_error(*state);
    if (error)
        print_error("the test left an error: %s\n", error);
    cx_destroy(*state);
    return error ? -1 : 0;
}

void assert_no_error(Context *cx)
{
    if (cx->failed)
        fail_msg("%s", cx_take_error(cx));
}

void assert_error(Context *cx, const char *phrase)
{
    assert_contains(cx_take_error(cx), phrase);
}

void assert_contains(const char *text, const char *phrase)
{
    if (!text || !strstr(text, phrase))
        fail_msg("expected \"%s\" in:\n%s", phrase, text ? text : "(nothing)");
}

void assert_lacks(const char *text, const char *phrase)
{
    if (strstr(text, phrase))
        fail_msg("did not expect \"%s\" in:\n%s", phrase, text);
}

const Proc *try_parse(Context *cx, const char *text, InstrList *instrs)
{
    const Source *source = cx_copy(cx, &(Source){"test.tn", cx_format(cx, "%s", text)}, sizeof(Source));
    Lexer lexer = lexer_start(cx, source);
    InstrList declared = {0};
    while (lexer_at(&lexer, "instr"))
        vec_push(cx, &declared, parse_instr(&lexer, declared));
    const Proc *proc = cx->failed ? NULL : parse_kernel(&lexer, declared);
    if (lexer.token.kind != TOKEN_END)
        lexer_fail_expected(&lexer, "the end of the text");
    if (instrs)
        *instrs = declared;
    return cx->failed ? NULL : proc;
}

const Proc *test_kernel(Context *cx, const char *text)
{
    const Proc *proc = try_parse(cx, text, NULL);
    assert_no_error(cx);
    return proc;
}

static Scalar random_scalar(Rng *rng, Type type)
{
    if (type_is_float(type))
        return scalar_cast(type, TYPE_F64, (Scalar){.real = (double)rng_between(rng, -1999999, 1999999) / 1e6});
    return (Scalar){type == TYPE_BOOL ? rng_between(rng, 0, 1) : scalar_wrap(type, (int64_t)rng_bits(rng))};
}

void **test_arguments(Context *cx, const Proc *proc, uint64_t seed)
{
    Rng rng = {seed};
    void **arguments = cx_array(cx, void *, proc->params.count);
    for (int i = 0; i < proc->params.count; i++) {
        const Buffer *param = proc->params.items[i];
        int64_t elements = buffer_elements(param);
        assert_true(elements >= 0);
        arguments[i] = cx_alloc_data(cx, (size_t)buffer_bytes(param));
        assert_non_null(arguments[i]);
        for (int64_t position = 0; position < elements; position++)
            scalar_store(param->type, arguments[i], position, random_scalar(&rng, param->type));
    }
    return arguments;
}

static bool scalars_agree(Type type, Scalar a, Scalar b, bool strict_fp)
{
    if (!type_is_float(type))
        return a.integer == b.integer;
    if (a.real == b.real || (isnan(a.real) && isnan(b.real)))
        return true;
    return !strict_fp && fabs(a.real - b.real) <= 1e-4 * fmax(1, fabs(a.real));
}

const char *arguments_difference(Context *cx, const Proc *proc, void *const *expected, void *const *found,
                                 bool strict_fp)
{
    for (int i = 0; i < proc->params.count; i++) {
        const Buffer *param = proc->params.items[i];
        for (int64_t position = 0, elements = buffer_elements(param); position < elements; position++) {
            Scalar a = scalar_load(param->type, expected[i], position),
                   b = scalar_load(param->type, found[i], position);
            if (!scalars_agree(param->type, a, b, strict_fp))
                return cx_format(cx, "element %" PRId64 " of %s was %s and is now %s", position, param->name,
                                 scalar_text(cx, param->type, a), scalar_text(cx, param->type, b));
        }
    }
    return NULL;
}

const char *results_difference(Context *cx, const Proc *before, const Proc *after, bool strict_fp, uint64_t seed)
{
    if (before->params.count != after->params.count)
        return "the parameters differ in number";
    for (int i = 0; i < before->params.count; i++) {
        if (buffer_bytes(before->params.items[i]) != buffer_bytes(after->params.items[i]))
            return "the parameters differ in size";
    }
    void **expected = test_arguments(cx, before, seed), **found = test_arguments(cx, before, seed);
    if (!interp_run_on_junk(cx, proc_without_checks(cx, before), expected) ||
        !interp_run_on_junk(cx, proc_without_checks(cx, after), found))
        return cx_take_error(cx);
    return arguments_difference(cx, before, expected, found, strict_fp);
}

void assert_same_results(Context *cx, const Proc *before, const Proc *after, bool strict_fp)
{
    assert_no_error(cx);
    const char *difference = results_difference(cx, before, after, strict_fp, 1);
    if (difference)
        fail_msg("%s\nbefore:\n%s\nafter:\n%s", difference, print_kernel_loops(cx, before),
                 print_kernel_loops(cx, after));
}

const char *test_output_folder(Context *cx, const char *name)
{
    const char *cache = getenv("TENON_CACHE_DIR");
    return cx_format(cx, "%s/%s", cache ? cache : "build", name);
}

NameList test_fuzz_inputs(Context *cx, bool are_faults)
{
    glob_t found;
    NameList paths = {0};
    assert_int_equal(glob("tests/fuzz/inputs/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if ((strstr(found.gl_pathv[i], "/fault_") != NULL) == are_faults)
            vec_push(cx, &paths, cx_format(cx, "%s", found.gl_pathv[i]));
    globfree(&found);
    return paths;
}
