/* The CPU and its accelerator's queues over time. A pixel stands for many cycles, so its height is the share that were
 * busy. */
#include "report/charts.h"

#include <math.h>

enum { NAMES_PIXELS = 18, LANE_PIXELS = 30, LANE_STEP_PIXELS = 38, TICKS_PIXELS = 14, TICKS = 4 };
enum { TOTALS_PIXELS = 66, TIME_PIXELS = PLOT_PIXELS - TOTALS_PIXELS };

typedef struct Timeline {
    const Activity *activities;
    Layer *const *layers;
    int count;
    int64_t cycles;
} Timeline;

static double pixel_of(const Timeline *timeline, int64_t cycle)
{
    return TIME_PIXELS * (double)cycle / (double)timeline->cycles;
}

/* Adds each bin to the pixels that it covers. Returns the busy cycles. A queue may work on after the CPU has left the
 * layer. */
static int64_t add_shares(const Timeline *timeline, const Activity *activity, int queue, int64_t start, double *shares)
{
    int64_t total = 0;
    for (int64_t bin = 0, at = 0; bin < ACTIVITY_BINS && start + at < timeline->cycles;
         bin++, at += activity->bin_cycles) {
        int64_t cycles = timeline->cycles - start - at;
        cycles = cycles < activity->bin_cycles ? cycles : activity->bin_cycles;
        double share = (double)activity->busy_cycles[queue][bin] / (double)cycles;
        double left = pixel_of(timeline, start + at), right = pixel_of(timeline, start + at + cycles);
        for (int pixel = (int)left; pixel < right && pixel < TIME_PIXELS; pixel++)
            shares[pixel] += share * (fmin(right, pixel + 1) - fmax(left, pixel));
        total += activity->busy_cycles[queue][bin];
    }
    return total;
}

static void draw_queue(Text *page, const Timeline *timeline, int queue, const char *name, int top)
{
    double shares[TIME_PIXELS] = {0};
    int64_t busy_cycles = 0, start = 0;
    for (int i = 0; i < timeline->count; start += timeline->activities[i++].cycles)
        busy_cycles += add_shares(timeline, &timeline->activities[i], queue, start, shares);
    int bottom = top + LANE_PIXELS, label = bottom - LANE_PIXELS / 2 + 4;
    text_printf(page, "<g class=\"queue %s\"><title>%s: busy for %s of %s cycles</title>",
                queue == CPU_QUEUE ? "own" : cx_format(page->cx, "colour%d", queue % COLOURS),
                html_escape(page->cx, name), html_count(page->cx, busy_cycles), html_count(page->cx, timeline->cycles));
    text_printf(page, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\"/><path d=\"M%d %d", AXIS_PIXELS, top,
                TIME_PIXELS, LANE_PIXELS, AXIS_PIXELS, bottom);
    for (int pixel = 0, height = 0; pixel <= TIME_PIXELS; pixel++) {
        int next = pixel < TIME_PIXELS ? (int)ceil(LANE_PIXELS * fmin(shares[pixel], 1) - 1e-6) : 0;
        if (next != height)
            text_printf(page, "H%dV%d", AXIS_PIXELS + pixel, bottom - next);
        height = next;
    }
    text_printf(page, "z\"/><text class=\"axis\" x=\"%d\" y=\"%d\">%s</text>", AXIS_PIXELS - 8, label,
                html_shortened(page->cx, name, AXIS_PIXELS / CHARACTER_PIXELS));
    text_printf(page, "<text class=\"axis\" x=\"%d\" y=\"%d\">%s busy</text></g>\n", CHART_PIXELS, label,
                html_percent(page->cx, (double)busy_cycles / (double)timeline->cycles));
}

static void draw_layer_names(Text *page, const Timeline *timeline, int bottom)
{
    int64_t start = 0;
    for (int i = 0; i < timeline->count; start += timeline->activities[i++].cycles) {
        const Layer *layer = timeline->layers[i];
        int left = AXIS_PIXELS + (int)pixel_of(timeline, start);
        int width = AXIS_PIXELS + (int)pixel_of(timeline, start + timeline->activities[i].cycles) - left;
        if (!width)
            continue;
        text_printf(page, "<a href=\"#kernel-%s\"><title>%s: %s cycles</title>", layer_shown_for(layer)->name,
                    layer->name, html_count(page->cx, timeline->activities[i].cycles));
        text_printf(page, "<rect class=\"span\" x=\"%d\" width=\"%d\" height=\"%d\"/>", left, width, NAMES_PIXELS - 2);
        if (width > 3 * CHARACTER_PIXELS)
            text_printf(page, "<text x=\"%d\" y=\"12\">%s</text>", left + width / 2,
                        html_shortened(page->cx, layer->name, (size_t)width / CHARACTER_PIXELS));
        text_printf(page, "</a><path class=\"tick\" d=\"M%d 0V%d\"/>\n", left, bottom);
    }
}

void chart_queues(Text *page, const Program *program, const Activity *activities, int first, int count)
{
    const Device *device = program->options.lower.target->device;
    Timeline timeline = {activities + first, program->graph->layers.items + first, count, 0};
    for (int i = 0; i < count; i++)
        timeline.cycles += timeline.activities[i].cycles;
    int lanes = 1;
    vec_each (queue, device->queues)
        lanes += !queue->is_unrolled; /* its work is that of the others */
    int top = count > 1 ? NAMES_PIXELS : 0, bottom = top + lanes * LANE_STEP_PIXELS;
    chart_begin(page, "queues", bottom + TICKS_PIXELS);
    draw_queue(page, &timeline, CPU_QUEUE, "CPU", top);
    for (int queue = 0, lane = 1; queue < device->queues.count; queue++)
        if (!device->queues.items[queue].is_unrolled)
            draw_queue(page, &timeline, queue, device->queues.items[queue].name, top + lane++ * LANE_STEP_PIXELS);
    if (count > 1)
        draw_layer_names(page, &timeline, bottom - (LANE_STEP_PIXELS - LANE_PIXELS));
    for (int tick = 0; tick <= TICKS; tick++)
        text_printf(page, "<text x=\"%d\" y=\"%d\">%s%s</text>\n", AXIS_PIXELS + TIME_PIXELS * tick / TICKS, bottom + 8,
                    html_count(page->cx, timeline.cycles * tick / TICKS), tick == TICKS ? " cycles" : "");
    text_add(page, "</svg>\n");
}
