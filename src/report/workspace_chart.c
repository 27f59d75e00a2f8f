/* Each buffer as a box: across, the layers that it lives through; upwards, its bytes in the workspace. */
#include "report/charts.h"

#include "graph/part.h"

#include "base/map.h"
#include "graph/flow.h"

#include <math.h>
#include <string.h>

enum { TOP_PIXELS = 8, HEIGHT_PIXELS = 240, NAMES_PIXELS = 22, TICKS = 4 };

typedef struct Life {
    const Tensor *tensor;
    const Layer *owner; /* if it is one layer's own buffer */
    int first, last;
} Life;

typedef struct Lives {
    Context *cx;
    Vec(Life *) list;
    Map by_tensor;
    const Region *region; /* of the layer that is being noted */
} Lives;

static void note_uses(Lives *lives, TensorList tensors, int position, const Layer *owner)
{
    vec_each (tensor, tensors) {
        const Tensor *storage = tensor_home(*tensor);
        Life *life = map_get(&lives->by_tensor, storage);
        if (!life && storage->offset_bytes >= 0 && !storage->data) {
            life = cx_make(lives->cx, Life, storage, owner, position, position);
            map_put(lives->cx, &lives->by_tensor, storage, life);
            vec_push(lives->cx, &lives->list, life);
        }
        int until = life ? flow_needed_until(lives->region, life->first, position) : 0;
        if (life && until > life->last)
            life->last = until;
    }
}

static Lives find_lives(Context *cx, const Graph *graph)
{
    Lives lives = {.cx = cx};
    note_uses(&lives, graph_sources(cx, graph), 0, NULL);
    const Region *const *regions = graph_regions(cx, graph);
    for (int i = 0; i < graph->layers.count; i++) {
        Layer *layer = graph->layers.items[i];
        lives.region = regions[i];
        vec_each (copy, flow_copies(cx, graph, regions[i], i))
            note_uses(&lives, (TensorList){.items = &copy->to, .count = 1}, i, NULL);
        note_uses(&lives, layer->inputs, i, NULL);
        note_uses(&lives, layer->outputs, i, NULL);
        note_uses(&lives, layer->memory.locals, i, layer);
        note_uses(&lives, (TensorList){.items = &layer->memory.scratch, .count = layer->memory.scratch != NULL}, i,
                  layer);
    }
    note_uses(&lives, graph_sinks(cx, graph), graph->layers.count - 1, NULL);
    vec_each (state, graph->states)
        note_uses(&lives, (TensorList){.items = &state->value, .count = 1}, graph->layers.count - 1, NULL);
    return lives;
}

static int x_of(const Graph *graph, int position)
{
    return AXIS_PIXELS + (int)((int64_t)position * PLOT_PIXELS / graph->layers.count);
}

static int y_of(const Graph *graph, int64_t offset_bytes)
{
    return TOP_PIXELS + HEIGHT_PIXELS -
           (int)lround(HEIGHT_PIXELS * (double)offset_bytes / (double)graph->workspace_bytes);
}

static void draw_life(Text *page, const Graph *graph, const Life *life, int colour)
{
    Context *cx = page->cx;
    const Tensor *tensor = life->tensor;
    int left = x_of(graph, life->first), top = y_of(graph, tensor->offset_bytes + tensor_bytes(tensor));
    int width = x_of(graph, life->last + 1) - left, height = y_of(graph, tensor->offset_bytes) - top;
    text_printf(page, "<g class=\"%s\"><title>%s%s: %s\n%s bytes at %s, %s %s%s%s</title>",
                life->owner ? "own" : cx_format(cx, "colour%d", colour), life->owner ? "a layer's own " : "",
                html_escape(cx, tensor->name), tensor_type_text(cx, tensor), html_count(cx, tensor_bytes(tensor)),
                html_count(cx, tensor->offset_bytes), life->last > life->first ? "from" : "during",
                graph->layers.items[life->first]->name, life->last > life->first ? " to " : "",
                life->last > life->first ? graph->layers.items[life->last]->name : "");
    text_printf(page, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\"/>", left, top, width + !width,
                height + !height);
    const char *size = html_bytes(cx, tensor_bytes(tensor));
    if (height >= 14 && width >= CHARACTER_PIXELS * (int)strlen(size))
        text_printf(page, "<text x=\"%d\" y=\"%d\">%s</text>", left + width / 2, top + height / 2 + 4, size);
    text_add(page, "</g>\n");
}

static void draw_axes(Text *page, const Graph *graph)
{
    for (int tick = 0; tick <= TICKS; tick++) {
        int64_t bytes = graph->workspace_bytes * tick / TICKS;
        text_printf(page, "<path class=\"rule\" d=\"M%d %dH%d\"/><text class=\"axis\" x=\"%d\" y=\"%d\">%s</text>\n",
                    AXIS_PIXELS, y_of(graph, bytes), CHART_PIXELS, AXIS_PIXELS - 8, y_of(graph, bytes) + 4,
                    html_bytes(page->cx, bytes));
    }
    for (int i = 0, taken = AXIS_PIXELS; i < graph->layers.count; i++) { /* as many names as fit */
        const char *name = graph->layers.items[i]->name;
        int middle = (x_of(graph, i) + x_of(graph, i + 1)) / 2, half = CHARACTER_PIXELS * (int)strlen(name) / 2;
        if (middle - half < taken || middle + half > CHART_PIXELS)
            continue;
        text_printf(page, "<path class=\"tick\" d=\"M%d %dv4\"/><text x=\"%d\" y=\"%d\">%s</text>\n", middle,
                    TOP_PIXELS + HEIGHT_PIXELS, middle, TOP_PIXELS + HEIGHT_PIXELS + 16, name);
        taken = middle + half + 4;
    }
}

void chart_workspace(Text *page, const Graph *graph)
{
    Lives lives = find_lives(page->cx, graph);
    chart_begin(page, "workspace", TOP_PIXELS + HEIGHT_PIXELS + NAMES_PIXELS);
    draw_axes(page, graph);
    for (int i = 0, results = 0; i < lives.list.count; i++) {
        draw_life(page, graph, lives.list.items[i], results % COLOURS);
        results += !lives.list.items[i]->owner;
    }
    vec_each (pool, graph->pools)
        if (pool->size_bytes)
            text_printf(page,
                        "<path class=\"tick\" d=\"M%d %dH%d\"/><text class=\"axis\" x=\"%d\" y=\"%d\">pool %s</text>\n",
                        AXIS_PIXELS, y_of(graph, pool->start_bytes), CHART_PIXELS, CHART_PIXELS - 4,
                        y_of(graph, pool->start_bytes) - 4, pool->name);
    text_add(page, "</svg>\n");
}
