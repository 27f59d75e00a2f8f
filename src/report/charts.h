/* The report's pictures, as SVG. Each is CHART_PIXELS wide, and scales with the page. */
#ifndef TENON_REPORT_CHARTS_H
#define TENON_REPORT_CHARTS_H

#include "report/html.h"
#include "run/program.h"

enum { CHART_PIXELS = 1200, AXIS_PIXELS = 84, PLOT_PIXELS = CHART_PIXELS - AXIS_PIXELS, CHARACTER_PIXELS = 7 };
enum { COLOURS = 5 }; /* in report.css */

/* `costs` has one for each layer. */
void chart_operators(Text *page, const Graph *graph, const double *costs); /* as HTML */
void chart_graph(Text *page, const Graph *graph, const double *costs);
void chart_workspace(Text *page, const Graph *graph);

/* The layers from `first` on, one after another. Some must have taken cycles. */
void chart_queues(Text *page, const Program *program, const Activity *activities, int first, int count);

static inline void chart_begin(Text *page, const char *kind, int height_pixels)
{
    text_printf(page, "<svg class=\"%s\" viewBox=\"0 0 %d %d\">\n", kind, CHART_PIXELS, height_pixels);
}

static inline bool layer_uses_device(const Layer *layer)
{
    return stmt_calls_device(layer->lowered.proc->body);
}

/* The layer whose kernel the page shows for this one. Its name, like any layer's, is safe in HTML as it is. */
static inline const Layer *layer_shown_for(const Layer *layer)
{
    return layer->lowered.twin ? layer->lowered.twin : layer;
}

#endif
