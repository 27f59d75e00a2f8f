#include "import/states.h"

#include "base/text.h"
#include "import/tensor_text.h"

#include <inttypes.h>
#include <string.h>

/* NULL after an error. */
static Tensor *take_out(Context *cx, const Graph *graph, TensorList *tensors, const char *name)
{
    Tensor *taken = NULL;
    TensorList rest = {0};
    vec_each (tensor, *tensors) {
        if (!taken && !strcmp((*tensor)->name, name))
            taken = *tensor;
        else
            vec_push(cx, &rest, *tensor);
    }
    vec_each (state, graph->states)
        if (!taken && (!strcmp(state->value->name, name) || !strcmp(state->next->name, name)))
            cx_fail(cx, "`%s` is state already", name);
    if (!taken)
        cx_fail(cx, "the model has no %s `%s` to keep as state%s", tensors == &graph->inputs ? "input" : "output", name,
                text_suggest(cx, name, tensor_names(cx, rest)));
    *tensors = rest;
    return cx->failed ? NULL : taken;
}

static bool refuse_pair(Context *cx, const State *state, const char *advice)
{
    return cx_fail(cx, "`%s` is %s, so it cannot be fed back as `%s`, which is %s%s", state->next->name,
                   print_tensor_type(cx, state->next), state->value->name, print_tensor_type(cx, state->value), advice);
}

bool states_add(Context *cx, Graph *graph, Feedback names, const Tensor *initial)
{
    State state = {.next = take_out(cx, graph, &graph->outputs, names.output),
                   .initial = initial ? initial->data : NULL};
    state.value = take_out(cx, graph, &graph->inputs, names.input);
    if (cx->failed)
        return false;
    bool has_count = state.next->count_name;
    vec_each (output, graph->outputs)
        has_count |= (*output)->count_name && !strcmp((*output)->count_name, names.output);
    if (has_count)
        return cx_fail(cx, "`%s` has, or is, a size that depends on the data, so it cannot be state", names.output);
    if (!tensor_same_encoding(state.value, state.next) || state.value->rank != state.next->rank)
        return refuse_pair(cx, &state, "");
    if (initial && (!initial->data || initial->type != state.value->type || !tensor_same_shape(initial, state.value)))
        return cx_fail(cx, "`%s` must start from a constant of its own type, %s, which `%s` is not", state.value->name,
                       tensor_type_text(cx, state.value), initial->name);
    if (!graph->outputs.count)
        return cx_fail(cx, "with `%s` as state, the model would have no output; give it a copy of that as another",
                       state.next->name);
    graph->is_lone_kernel = false;
    vec_push(cx, &graph->states, state);
    return true;
}

/* What the pattern's `*` stands for in the name; NULL if they do not match. */
static const char *match(Context *cx, const char *pattern, const char *name)
{
    size_t head = strcspn(pattern, "*"), tail = strlen(pattern + head + 1), length = strlen(name);
    bool matches = length >= head + tail && !strncmp(name, pattern, head) && text_ends_with(name, pattern + head + 1);
    return matches ? cx_substring(cx, name + head, length - head - tail) : NULL;
}

static void add_matches(Context *cx, Graph *graph, Feedback patterns)
{
    NameList outputs = tensor_names(cx, graph->outputs);
    int before = graph->states.count;
    for (int i = 0; i < outputs.count && !cx_should_stop(cx); i++) {
        const char *const star[][2] = {{"*", match(cx, patterns.output, outputs.items[i])}};
        if (star[0][1])
            states_add(cx, graph, (Feedback){outputs.items[i], text_replace(cx, patterns.input, star, 1)}, NULL);
    }
    if (graph->states.count == before)
        cx_fail(cx, "no output of the model matches `%s`%s", patterns.output,
                text_suggest(cx, patterns.output, outputs));
}

bool states_feed_back(Context *cx, Graph *graph, FeedbackList feedbacks)
{
    if (feedbacks.count && graph->is_lone_kernel && graph->layers.items[0]->kernel->sizes.count)
        return refuse_unbound_sizes(cx, graph->layers.items[0]->kernel);
    vec_each (feedback, feedbacks) {
        if (strchr(feedback->output, '*'))
            add_matches(cx, graph, *feedback);
        else
            states_add(cx, graph, *feedback, NULL);
    }
    return !cx->failed && (!feedbacks.count || states_settle(cx, graph));
}

/* -1 unless it is one of the model's own, and tied to no others. */
static int position_of(Context *cx, const Graph *graph, int64_t size)
{
    for (int i = 0; i < graph->sizes.count; i++)
        if (graph->sizes.items[i].var == size_expr(cx, size))
            return i;
    return -1;
}

bool states_keep_size(Context *cx, Graph *graph, int64_t size, int64_t next)
{
    int position = position_of(cx, graph, size);
    if (position < 0)
        return cx_fail(cx, "only a size with a range of its own can be kept, and `%s` is none",
                       graph_size_text(cx, graph, size));
    const GraphSize *own = &graph->sizes.items[position];
    const KeptSize *earlier = graph_kept_size(graph, position);
    if (earlier)
        return earlier->next == next ||
               cx_fail(cx, "after a run `%s` would be both %s and %s", own->name,
                       graph_size_text(cx, graph, earlier->next), graph_size_text(cx, graph, next));
    if (next != size && own->range.min > 0)
        return cx_fail(cx, "state starts empty along `%s`, so its range must start at 0: --dim %s=0..%" PRId64,
                       own->name, own->name, own->range.max);
    if (size_largest(next) > INT32_MAX)
        return cx_fail(cx, "after a run `%s` could be above 2^31 - 1; give --dim narrower ranges", own->name);
    Tensor *place = tensor_new(cx, own->name, TYPE_I32, 0, NULL);
    vec_push(cx, &graph->kept_sizes, (KeptSize){position, next, .grows = next != size, .place = place});
    return true;
}

/* A size that is a whole axis follows the output's. Any other that a state has must stay as it is. */
static void keep_sizes_of(Context *cx, Graph *graph, const State *state, bool of_whole_axes)
{
    for (int axis = 0; axis < state->value->rank; axis++) {
        const Expr *extent = size_expanded(cx, size_expr(cx, state->value->shape[axis]));
        for (int i = 0; i < graph->sizes.count && !cx->failed; i++) {
            const GraphSize *size = &graph->sizes.items[i];
            if (of_whole_axes ? extent == size->var : expr_contains(extent, size->var) && !graph_kept_size(graph, i))
                states_keep_size(cx, graph, size->size, of_whole_axes ? state->next->shape[axis] : size->size);
        }
    }
}

bool states_settle(Context *cx, Graph *graph)
{
    for (int of_whole_axes = 1; of_whole_axes >= 0; of_whole_axes--)
        vec_each (state, graph->states)
            keep_sizes_of(cx, graph, state, of_whole_axes);
    if (graph->kept_sizes.count && !graph->states.count)
        return cx_fail(cx, "a size can be kept only beside a tensor that is state");
    Substitution after = {0};
    vec_each (kept, graph->kept_sizes) {
        const GraphSize *size = &graph->sizes.items[kept->position];
        substitution_add(cx, &after, size->var, size_expanded(cx, size_expr(cx, kept->next)));
        if (!kept->grows && graph_size_is_hidden(cx, graph, kept->position))
            return cx_fail(cx, "only state has the size `%s`, and no run changes it; give --dim one value", size->name);
    }
    vec_each (state, graph->states) {
        for (int axis = 0; axis < state->value->rank && !cx->failed; axis++)
            if (size_at(cx, state->value->shape[axis], &after) != state->next->shape[axis])
                return refuse_pair(cx, state, "; an axis that grows needs a size with a range, such as --dim P=0..511");
        if (!cx->failed)
            tensor_check(cx, state->value);
    }
    return !cx->failed;
}
