#include "import/importer.h"

#include "base/map.h"
#include "base/text.h"
#include "import/array_file.h"
#include "import/source_file.h"
#include "ops/operator.h"

#include <string.h>

enum { MOST_LISTED_PROBLEMS = 200, MOST_LISTED_PLACES = 8 };

bool refuse_fixed_input(Context *cx, const FixedInput *fixed, const char *path, NameList inputs)
{
    return cx_fail(cx, "--const %s: %s has no input `%s`%s", fixed->name, path, fixed->name,
                   text_suggest(cx, fixed->name, inputs));
}

const FixedInput *fixed_input_named(const ReadOptions *options, const char *name)
{
    vec_each (fixed, options->fixed_inputs)
        if (!strcmp(fixed->name, name))
            return fixed;
    return NULL;
}

bool fix_input(Context *cx, const FixedInput *fixed, Tensor *input)
{
    const Tensor *array = array_file_read(cx, fixed->path, fixed->name, input);
    if (!array || array->type != input->type || !tensor_same_shape(array, input))
        return array && cx_fail(cx, "--const %s: the input is %s, but %s holds %s", fixed->name,
                                tensor_type_text(cx, input), fixed->path, tensor_type_text(cx, array));
    input->data = array->data;
    return true;
}

bool graph_check_size(Context *cx, const Graph *graph)
{
    if (graph->layers.count > MAX_LAYERS)
        return cx_fail(cx, "a graph may have at most %d layers", MAX_LAYERS);
    if (graph->inputs.count + graph->outputs.count + graph->states.count > MAX_EDGES)
        return cx_fail(cx, "a graph may have at most %d inputs and outputs", MAX_EDGES);
    return true;
}

typedef struct Callee {
    int calls, next_number;
} Callee;

static const char *callee_name(const Layer *layer)
{
    return layer->op ? layer->op->name : layer->kernel->name;
}

void name_layers(Context *cx, Graph *graph)
{
    Map taken = {0}, callees = {0};
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        if (layer->name)
            map_put_name(cx, &taken, layer->name, layer);
        if (!map_get_name(&callees, callee_name(layer)))
            map_put_name(cx, &callees, callee_name(layer), cx_new(cx, Callee));
        ((Callee *)map_get_name(&callees, callee_name(layer)))->calls++;
    }
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (layer->name || cx->failed)
            continue;
        Callee *callee = map_get_name(&callees, callee_name(layer));
        const char *name = !layer->op && callee->calls == 1 ? callee_name(layer) : NULL;
        while (!name || map_get_name(&taken, name))
            name = cx_format(cx, "%s_%d", callee_name(layer), callee->next_number++);
        layer->name = map_claim_name(cx, &taken, name);
    }
}

const char *printable_name(Context *cx, const char *text)
{
    char *name = cx_substring(cx, text, strnlen(text, MOST_NAME_BYTES));
    bool is_utf8 = text_is_utf8(name);
    for (unsigned char *at = (unsigned char *)name; *at; at++)
        if (*at < ' ' || (*at > '~' && !is_utf8))
            *at = '_';
    return name;
}

void problems_note(Context *cx, ProblemList *problems, const char *subject, const char *noun, const char *place)
{
    const char *reason = cx->error;
    if (!cx_take_refusal(cx) || cx->failed)
        return;
    Problem *problem = NULL;
    vec_each (earlier, *problems)
        if (!strcmp(earlier->subject, subject) && !strcmp(earlier->reason, reason))
            problem = earlier;
    if (!problem && problems->count >= MOST_LISTED_PROBLEMS) {
        problems->items[MOST_LISTED_PROBLEMS - 1].is_last_listed = true;
        return;
    }
    if (!problem) {
        vec_push(cx, problems, (Problem){.subject = subject, .noun = noun, .reason = reason});
        problem = &vec_last(*problems);
    }
    if (!problem->places.count || strcmp(vec_last(problem->places), place) != 0)
        vec_push(cx, &problem->places, place);
}

const char *problems_text(Context *cx, ProblemList problems)
{
    NameList lines = {0};
    vec_each (problem, problems) {
        NameList listed = problem->places;
        int unlisted = listed.count > MOST_LISTED_PLACES ? listed.count - MOST_LISTED_PLACES : 0;
        listed.count -= unlisted;
        vec_push(cx, &lines,
                 cx_format(cx, "  %s (%s%s %s%s): %s", problem->subject, problem->noun, listed.count > 1 ? "s" : "",
                           text_join(cx, listed, ", "), unlisted ? cx_format(cx, " and %d more", unlisted) : "",
                           problem->reason));
        if (problem->is_last_listed)
            vec_push(cx, &lines, "  and there are more");
    }
    return text_join(cx, lines, "\n");
}

const Proc *supplied_kernel(Context *cx, const ReadOptions *options, const char *name)
{
    name = options->supplied_kernels.count ? lexer_valid_name(cx, name) : name;
    const Proc *found = NULL;
    vec_each (kernel, options->supplied_kernels)
        if (!strcmp((*kernel)->name, name))
            found = *kernel;
    return found;
}

/* `name=4` in a call gives one of the kernel's sizes. */
static bool bind_keyword_sizes(Context *cx, const Proc *kernel, ValueList keywords, Substitution *sizes)
{
    NameList names = {0};
    vec_each (size, kernel->sizes)
        vec_push(cx, &names, (*size)->name);
    vec_each (value, keywords) {
        int position = names_find(names, value->keyword);
        if (position < 0)
            return cx_fail_at(cx, value->location, "`%s` has no size `%s`%s", kernel->name, value->keyword,
                              text_suggest(cx, value->keyword, names));
        Range range = size_range(cx, value->integer);
        if (value->kind != VALUE_INT || range.min < !size_is_open(value->integer) || range.max > MAX_BUFFER_BYTES)
            return cx_fail_at(cx, value->location, "a size must be an integer from 1 to 2^40");
        if (exprs_find(sizes->from, kernel->sizes.items[position]) >= 0)
            return cx_fail_at(cx, value->location, "`%s` is given twice", value->keyword);
        substitution_add(cx, sizes, kernel->sizes.items[position], size_expr(cx, value->integer));
    }
    return true;
}

static bool check_fit(Context *cx, const Proc *kernel, const Layer *layer, Substitution *sizes)
{
    const char *mismatch;
    return kernel_fits(cx, kernel, layer->inputs, layer->outputs, sizes, &mismatch) ||
           cx_fail(cx, "cannot call `%s`: %s", kernel->name, mismatch);
}

bool layer_call_kernel(Context *cx, Layer *layer, const Proc *kernel, NameList results, Dimensions *dimensions)
{
    Substitution sizes = {0};
    if (!bind_keyword_sizes(cx, kernel, layer->attributes, &sizes) || !check_fit(cx, kernel, layer, &sizes))
        return false;
    NameList unbound = sizes_bind_dimensions(cx, kernel, dimensions, &sizes);
    if (unbound.count)
        cx_fail(cx, "nothing settles the size `%s` of `%s`; add %s=64 to the call, or declare the result's type",
                unbound.items[0], kernel->name, unbound.items[0]);
    if (cx->failed || !check_fit(cx, kernel, layer, &sizes))
        return false;
    layer->attributes = (ValueList){0};
    layer->kernel = proc_bind_sizes(cx, kernel, &sizes);
    for (int i = 0; !cx->failed && i < results.count; i++)
        if (!layer->outputs.items[i])
            layer->outputs.items[i] =
                tensor_for_buffer(cx, results.items[i], layer->kernel->params.items[kernel->input_count + i]);
    return !cx->failed;
}
