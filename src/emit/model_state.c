/* NAME_reset, which gives a model's states their first values. */
#include "emit/model_parts.h"

#include <string.h>

static void reset_state(Text *source, const State *state, const Interface *interface, const ModelOptions *options)
{
    Context *cx = source->cx;
    Tensor initial = *state->value;
    const uint8_t *bytes = initial.data = state_initial_bytes(cx, state);
    const Area *area = model_area_at(interface, initial.offset_bytes);
    long long offset_bytes = initial.offset_bytes - area->start_bytes, size_bytes = tensor_bytes(&initial);
    if (!bytes)
        return;
    if (!memcmp(bytes, bytes + 1, (size_t)size_bytes - 1)) {
        text_line(source, "memset((uint8_t *)%s + %lld, %d, %lld);", area->parameter, offset_bytes, bytes[0],
                  size_bytes);
        return;
    }
    const char *name = cx_format(cx, "initial_%lld", (long long)initial.offset_bytes);
    Constant constant = {&initial, &initial, .alignment_bytes = type_bytes(initial.type)};
    const char *address = model_define_constant(source, name, &constant, options);
    text_line(source, "memcpy((uint8_t *)%s + %lld, %s, %lld);", area->parameter, offset_bytes, address, size_bytes);
}

const char *model_reset_prototype(Context *cx, const Interface *interface, const char *name)
{
    NameList declarations = {0};
    vec_each (area, interface->areas)
        if (!area->constants)
            vec_push(cx, &declarations, cx_format(cx, "void *%s", area->parameter));
    return model_call_text(cx, cx_format(cx, "void %s_reset", name), declarations, 0);
}

static bool holds_state(const Graph *graph, const Interface *interface, const Area *area)
{
    vec_each (state, graph->states)
        if (model_area_at(interface, state->value->offset_bytes) == area)
            return true;
    vec_each (kept, graph->kept_sizes)
        if (model_area_at(interface, kept->place->offset_bytes) == area)
            return true;
    return false;
}

void model_write_reset(Text *source, const Graph *graph, const Interface *interface, const ModelOptions *options)
{
    if (!graph->states.count)
        return;
    text_printf(source, "\n%s\n{\n", model_reset_prototype(source->cx, interface, options->name));
    source->depth++;
    vec_each (area, interface->areas)
        if (!area->constants && !holds_state(graph, interface, area))
            text_line(source, "(void)%s;", area->parameter);
    vec_each (state, graph->states)
        reset_state(source, state, interface, options);
    vec_each (kept, graph->kept_sizes)
        reset_state(source, &(State){kept->place, .initial = &(int32_t){kept->grows ? 0 : -1}}, interface, options);
    source->depth--;
    text_add(source, "}\n");
}
