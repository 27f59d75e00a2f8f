/* The graph, from left to right, wrapped into bands like lines of text.
 *
 * A node's column is its depth. It keeps its lane until its last reader's column, so that its edges run straight along
 * that lane, behind no box, and turn only in the gap before a reader. */
#include "report/charts.h"

#include "base/map.h"

#include <math.h>

enum { COLUMNS = 7, GAP_PIXELS = 30, BOX_PIXELS = 134, BOX_HEIGHT_PIXELS = 42, STEP_PIXELS = GAP_PIXELS + BOX_PIXELS };
enum { TALL_LANE_PIXELS = 52, THIN_LANE_PIXELS = 12, BAND_GAP_PIXELS = 18, LABEL_CHARS = 19 };

typedef struct Node {
    const Layer *layer; /* NULL for the model's inputs and outputs */
    const Tensor *result;
    double share; /* of the cost */
    int column, last_column, lane;
    Vec(struct Node *) sources;
    int *middles_pixels; /* of its lane, in each band from its own to its last reader's */
} Node;
typedef Vec(Node *) NodeList;

typedef struct Drawing {
    Context *cx;
    NodeList nodes;
    Map producers; /* tensor's storage -> Node */
    NodeList *columns;
    int column_count, lane_count, height_pixels;
    Text rules; /* between bands */
} Drawing;

static Node *add_node(Drawing *drawing, const Layer *layer, TensorList reads, TensorList writes)
{
    Context *cx = drawing->cx;
    Node *node = cx_make(cx, Node, layer,
                         writes.count  ? writes.items[0]
                         : reads.count ? reads.items[0]
                                       : NULL,
                         .lane = -1);
    vec_each (tensor, reads) {
        Node *source = map_get(&drawing->producers, tensor_storage(*tensor));
        if (!source)
            continue;
        vec_push(cx, &node->sources, source);
        if (node->column <= source->column)
            node->column = source->column + 1;
    }
    vec_each (tensor, writes)
        map_put(cx, &drawing->producers, tensor_storage(*tensor), node);
    vec_push(cx, &drawing->nodes, node);
    return node;
}

static void add_nodes(Drawing *drawing, const Graph *graph, const double *costs)
{
    TensorList sources = graph_sources(drawing->cx, graph), sinks = graph_sinks(drawing->cx, graph), none = {0};
    double total = 0;
    for (int i = 0; i < graph->layers.count; i++)
        total += costs[i];
    vec_each (source, sources)
        add_node(drawing, NULL, none, (TensorList){.items = source, .count = 1});
    for (int i = 0; i < graph->layers.count; i++) {
        const Layer *layer = graph->layers.items[i];
        add_node(drawing, layer, layer->inputs, layer->outputs)->share = total > 0 ? costs[i] / total : 0;
    }
    vec_each (sink, sinks)
        add_node(drawing, NULL, (TensorList){.items = sink, .count = 1}, none);
}

static void sort_into_columns(Drawing *drawing)
{
    drawing->columns = cx_array(drawing->cx, NodeList, drawing->nodes.count + COLUMNS);
    vec_each (item, drawing->nodes) {
        Node *node = *item;
        node->last_column = node->column;
        vec_each (source, node->sources)
            if ((*source)->last_column < node->column)
                (*source)->last_column = node->column;
        vec_push(drawing->cx, &drawing->columns[node->column], node);
        if (drawing->column_count <= node->column)
            drawing->column_count = node->column + 1;
    }
}

static void take_lane(Drawing *drawing, Node *node, int lane, int *free_from)
{
    node->lane = lane;
    free_from[lane] = node->last_column > node->column ? node->last_column : node->column + 1;
    if (drawing->lane_count <= lane)
        drawing->lane_count = lane + 1;
}

/* A node goes on in the first lane that its sources give up, if there is one. */
static void choose_lanes(Drawing *drawing)
{
    int *free_from = cx_array(drawing->cx, int, drawing->nodes.count + 1);
    for (int column = 0; column < drawing->column_count; column++) {
        vec_each (node, drawing->columns[column]) {
            int lane = drawing->lane_count;
            vec_each (source, (*node)->sources)
                if ((*source)->lane < lane && free_from[(*source)->lane] <= column)
                    lane = (*source)->lane;
            if (lane < drawing->lane_count)
                take_lane(drawing, *node, lane, free_from);
        }
        int lane = 0;
        vec_each (node, drawing->columns[column]) {
            while (free_from[lane] > column)
                lane++;
            if ((*node)->lane < 0)
                take_lane(drawing, *node, lane, free_from);
        }
    }
}

/* `present` holds the nodes that reach into the band from earlier ones, and then those that reach out of it. */
static void place_band(Drawing *drawing, int band, NodeList *present, int *lane_pixels)
{
    Context *cx = drawing->cx;
    for (int lane = 0; lane < drawing->lane_count; lane++)
        lane_pixels[lane] = 0;
    vec_each (node, *present)
        lane_pixels[(*node)->lane] = THIN_LANE_PIXELS;
    for (int column = band * COLUMNS; column < (band + 1) * COLUMNS; column++) {
        vec_each (node, drawing->columns[column]) {
            lane_pixels[(*node)->lane] = TALL_LANE_PIXELS;
            (*node)->middles_pixels = cx_array(cx, int, (*node)->last_column / COLUMNS - band + 1);
            vec_push(cx, present, *node);
        }
    }
    for (int lane = 0; lane < drawing->lane_count; lane++) { /* from each lane's height to its middle */
        drawing->height_pixels += lane_pixels[lane];
        lane_pixels[lane] = drawing->height_pixels - lane_pixels[lane] / 2;
    }
    int kept = 0;
    vec_each (node, *present) {
        (*node)->middles_pixels[band - (*node)->column / COLUMNS] = lane_pixels[(*node)->lane];
        if ((*node)->last_column / COLUMNS > band)
            present->items[kept++] = *node;
    }
    present->count = kept;
}

static int left_of(int column)
{
    return GAP_PIXELS + 8 + column % COLUMNS * STEP_PIXELS;
}

static int middle_of(const Node *node, int band)
{
    return node->middles_pixels[band - node->column / COLUMNS];
}

static void draw_edges(Text *page, const Node *node)
{
    int band = node->column / COLUMNS, last_band = node->last_column / COLUMNS;
    for (int each = band; each <= last_band && node->last_column > node->column; each++)
        text_printf(page, "<path class=\"lane%s%s\" d=\"M%d %dH%d\"/>\n", each > band ? " resumed" : "",
                    each < last_band ? " continued" : "", each == band ? left_of(node->column) + BOX_PIXELS : 4,
                    middle_of(node, each),
                    each == last_band ? left_of(node->last_column) - GAP_PIXELS : CHART_PIXELS - 4);
    int right = left_of(node->column), left = right - GAP_PIXELS, to = middle_of(node, band);
    vec_each (source, node->sources) {
        int from = middle_of(*source, band);
        text_printf(page, "<path class=\"edge\" d=\"M%d %dC%d %d %d %d %d %dH%d\"/>\n", left, from, left + 14, from,
                    left + 8, to, right - 8, to, right);
    }
}

static void draw_node(Text *page, const Node *node, double largest_share)
{
    Context *cx = page->cx;
    const Layer *layer = node->layer;
    const char *name = layer ? layer->name : node->result->name,
               *type = node->result ? tensor_type_text(cx, node->result) : "";
    bool is_link = layer && !layer->flow;
    const char *kind = !layer ? "port" : layer_uses_device(layer) ? "device" : "cpu";
    if (is_link)
        text_printf(page, "<a href=\"#kernel-%s\">", layer_shown_for(layer)->name);
    text_printf(page, "<g class=\"%s\" transform=\"translate(%d %d)\"><title>%s: %s", kind, left_of(node->column),
                middle_of(node, node->column / COLUMNS) - BOX_HEIGHT_PIXELS / 2, html_escape(cx, name), type);
    if (layer)
        text_printf(page, "\n%s of the cost", html_percent(cx, node->share));
    text_printf(page, "</title><rect width=\"%d\" height=\"%d\" rx=\"%d\"/>", BOX_PIXELS, BOX_HEIGHT_PIXELS,
                layer ? 4 : 14);
    if (node->share > 0)
        text_printf(page, "<rect class=\"share\" x=\"4\" y=\"%d\" width=\"%ld\" height=\"4\"/>", BOX_HEIGHT_PIXELS - 7,
                    lround((BOX_PIXELS - 8) * node->share / largest_share));
    text_printf(page, "<text class=\"name\" x=\"%d\" y=\"16\">%s</text><text x=\"%d\" y=\"30\">%s</text></g>%s\n",
                BOX_PIXELS / 2, html_shortened(cx, name, LABEL_CHARS - 1), BOX_PIXELS / 2,
                html_shortened(cx, type, LABEL_CHARS + 4), is_link ? "</a>" : "");
}

void chart_graph(Text *page, const Graph *graph, const double *costs)
{
    Context *cx = page->cx;
    Drawing drawing = {.cx = cx, .rules = {.cx = cx}};
    add_nodes(&drawing, graph, costs);
    sort_into_columns(&drawing);
    choose_lanes(&drawing);
    NodeList present = {0};
    int *lane_pixels = cx_array(cx, int, drawing.lane_count);
    for (int band = 0; band * COLUMNS < drawing.column_count && !cx->failed; band++) {
        if (band) {
            text_printf(&drawing.rules, "<path class=\"rule\" d=\"M0 %dH%d\"/>\n",
                        drawing.height_pixels + BAND_GAP_PIXELS / 2, CHART_PIXELS);
            drawing.height_pixels += BAND_GAP_PIXELS;
        }
        place_band(&drawing, band, &present, lane_pixels);
    }
    if (cx->failed)
        return;
    chart_begin(page, "graph", drawing.height_pixels);
    text_add(page, "<marker id=\"arrow\" refX=\"7\" refY=\"4\" markerWidth=\"8\" markerHeight=\"8\" "
                   "markerUnits=\"userSpaceOnUse\"><polygon points=\"0,0 7,4 0,8\"/></marker>\n"
                   "<marker id=\"wrap\" refX=\"3\" refY=\"3\" markerWidth=\"6\" markerHeight=\"6\" "
                   "markerUnits=\"userSpaceOnUse\"><circle cx=\"3\" cy=\"3\" r=\"3\"/></marker>\n");
    text_add(page, text_string(&drawing.rules));
    double largest_share = 0;
    vec_each (node, drawing.nodes) {
        draw_edges(page, *node);
        largest_share = fmax(largest_share, (*node)->share);
    }
    vec_each (node, drawing.nodes)
        draw_node(page, *node, largest_share);
    text_add(page, "</svg>\n");
}
