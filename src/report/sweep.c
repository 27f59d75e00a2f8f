#include "report/sweep.h"

#include "graph/flow.h"
#include "report/charts.h"
#include "report/peak.h"

#include <math.h>
#include <string.h>

enum { ROW_PIXELS = 22, BAR_PIXELS = 14, HEAD_PIXELS = 24, LABEL_PIXELS = 76, MOST_NAME_CHARS = 44 };

static void add_cause(Context *cx, CauseList *causes, const char *name, double cost)
{
    int at = 0;
    while (at < causes->count && strcmp(causes->items[at].name, name) != 0)
        at++;
    if (at == causes->count)
        vec_push(cx, causes, (Cause){cx_format(cx, "%s", name), 0});
    if (cx->failed)
        return;
    Cause cause = {causes->items[at].name, causes->items[at].cost + cost};
    for (; at && causes->items[at - 1].cost < cause.cost; at--)
        causes->items[at] = causes->items[at - 1];
    causes->items[at] = cause;
}

static const char *cause_of(Context *cx, const Device *device, const Activity *layer)
{
    int64_t busy[CPU_QUEUE + 1] = {0};
    int busiest = CPU_QUEUE;
    for (int queue = CPU_QUEUE; queue >= 0; queue--) {
        for (int bin = 0; bin < ACTIVITY_BINS; bin++)
            busy[queue] += layer->busy_cycles[queue][bin];
        busiest = busy[queue] > busy[busiest] && queue < device->queues.count ? queue : busiest;
    }
    if (2 * busy[busiest] < layer->cycles)
        return "waiting";
    if (busiest == CPU_QUEUE)
        return layer->device_cycles ? "CPU, beside the device" : "CPU, in its own layers";
    return cx_format(cx, "queue %s", device->queues.items[busiest].name);
}

CauseList design_describe(Context *cx, const Program *program, const Timing *timing, TnDesign *design)
{
    const Target *target = program->options.lower.target;
    const SystemTiming *system = timing->system;
    LayerList layers = program->graph->layers;
    CauseList causes = {0};
    double peak = system ? described_peak(program->cx, target).macs_per_unit : 0;
    int costliest = 0;
    for (int i = 0; i < layers.count; i++) {
        const Layer *layer = layers.items[i];
        add_cause(cx, &causes, system ? cause_of(cx, target->device, &system->layers[i]) : layer->name,
                  timing->layers[i]);
        costliest = timing->layers[i] > timing->layers[costliest] ? i : costliest;
        design->macs += layer_in_all(layer, layer->macs);
        design->offloaded_macs += layer_in_all(layer, layer->lowered.offloaded_macs);
        if (system && system->layers[i].device_cycles)
            peak = fmax(peak, (double)layer_in_all(layer, layer->lowered.offloaded_macs) /
                                  (double)system->layers[i].device_cycles);
    }
    static const char *const units[] = {
        [COST_MICROSECONDS] = "latency_us", [COST_INSTRUCTIONS] = "instructions", [COST_CYCLES] = "cycles"};
    design->unit = units[timing->unit];
    design->cost = timing->total;
    design->workspace_bytes = program->graph->workspace_bytes;
    design->constant_bytes = program->constant_bytes;
    design->costliest_layer = cx_format(cx, "%s", layers.count ? layers.items[costliest]->name : "");
    design->bottleneck = causes.count ? causes.items[0].name : "";
    design->bottleneck_share = causes.count && timing->total > 0 ? fmin(causes.items[0].cost / timing->total, 1) : 0;
    design->cycle_model = timing->cycle_model ? cx_format(cx, "%s", timing->cycle_model) : NULL;
    if (!system)
        return causes;
    design->device_cycles = system->device_cycles;
    design->cpu_instructions = system->cpu_instructions;
    design->utilisation = peak > 0 && timing->total > 0 ? (double)design->offloaded_macs / peak / timing->total : 0;
    vec_each (counter, system->counters)
        design->traffic_bytes += text_ends_with(counter->name, "_bytes") ? counter->value : 0;
    return causes;
}

/* The plot: a row for each design, and a panel of bars for each figure. */
typedef struct Plot {
    Text *page;
    const TnDesign *designs;
    const CauseList *causes;
    int count;
    NameList coloured; /* the causes that have a colour of their own */
} Plot;

typedef enum Figure { FIGURE_COST, FIGURE_RATE, FIGURE_TRAFFIC } Figure;

static double figure_of(const TnDesign *design, Figure figure)
{
    switch (figure) {
    case FIGURE_COST: return design->cost;
    case FIGURE_RATE:
        return design->cpu_instructions ? design->utilisation : (double)design->macs / fmax(design->cost, 1e-9);
    case FIGURE_TRAFFIC: break;
    }
    return (double)design->traffic_bytes;
}

static const char *figure_text(Context *cx, const TnDesign *design, Figure figure)
{
    double value = figure_of(design, figure);
    if (figure == FIGURE_RATE)
        return design->cpu_instructions ? cx_format(cx, "%s%%", html_tenths(cx, 100 * value)) : html_tenths(cx, value);
    return figure == FIGURE_COST ? html_count(cx, llround(value)) : html_bytes(cx, design->traffic_bytes);
}

static const char *colour_of(const Plot *plot, const char *cause)
{
    int position = names_find(plot->coloured, cause);
    return position < 0 ? "own" : cx_format(plot->page->cx, "colour%d", position);
}

static void draw_bar(const Plot *plot, const char *colour, const char *title, double left, double right, int top)
{
    text_printf(plot->page,
                "<rect class=\"%s\" x=\"%ld\" y=\"%d\" width=\"%ld\" height=\"%d\"><title>%s</title></rect>", colour,
                lround(left), top, lround(right) - lround(left), BAR_PIXELS, title);
}

static void draw_panel(const Plot *plot, Figure figure, const char *heading, int left, int width)
{
    Context *cx = plot->page->cx;
    double most = 1e-9;
    for (int i = 0; i < plot->count; i++)
        most = fmax(most, figure_of(&plot->designs[i], figure));
    double scale = (width - LABEL_PIXELS) / most;
    text_printf(plot->page, "<text class=\"heading\" x=\"%d\" y=\"12\">%s</text>\n", left, heading);
    for (int i = 0, top = HEAD_PIXELS; i < plot->count; i++, top += ROW_PIXELS) {
        const TnDesign *design = &plot->designs[i];
        const char *text = design->refusal ? "refused" : figure_text(cx, design, figure);
        double end = left + scale * figure_of(design, figure), at = left;
        draw_bar(plot, "own", text, left, end, top);
        for (int c = 0; figure == FIGURE_COST && c < plot->causes[i].count; c++) {
            const Cause *cause = &plot->causes[i].items[c];
            const char *title =
                cx_format(cx, "%s: %s", html_escape(cx, cause->name), html_percent(cx, cause->cost / design->cost));
            double next = fmin(at + scale * cause->cost, end);
            draw_bar(plot, colour_of(plot, cause->name), title, at, next, top);
            at = next;
        }
        text_printf(plot->page, "<text x=\"%ld\" y=\"%d\">%s</text>\n", lround(end) + 5, top + BAR_PIXELS - 3, text);
    }
}

static void draw_plot(Plot *plot, const TnDesign *sample)
{
    Text *page = plot->page;
    Context *cx = page->cx;
    CauseList all = {0};
    size_t name_chars = 0;
    for (int i = 0; i < plot->count; i++) {
        vec_each (cause, plot->causes[i])
            add_cause(cx, &all, cause->name, cause->cost / fmax(plot->designs[i].cost, 1e-9));
        name_chars = strlen(plot->designs[i].name) > name_chars ? strlen(plot->designs[i].name) : name_chars;
    }
    text_add(page, "<div class=\"operators\">");
    for (int i = 0; i < all.count && i < COLOURS; i++) {
        vec_push(cx, &plot->coloured, all.items[i].name);
        text_printf(page, "<div class=\"colour%d\" style=\"flex:1\">%s</div>", i, html_escape(cx, all.items[i].name));
    }
    text_add(page, "</div><p></p>\n");
    name_chars = name_chars < MOST_NAME_CHARS ? name_chars : MOST_NAME_CHARS;
    int left = (int)(name_chars + 2) * CHARACTER_PIXELS, quarter = (CHART_PIXELS - left) / 4;
    chart_begin(page, "sweep", HEAD_PIXELS + plot->count * ROW_PIXELS);
    for (int i = 0; i < plot->count; i++)
        text_printf(page, "<text class=\"axis\" x=\"%d\" y=\"%d\">%s</text>\n", left - 8,
                    HEAD_PIXELS + i * ROW_PIXELS + BAR_PIXELS - 3,
                    html_shortened(cx, plot->designs[i].name, name_chars));
    bool has_device = sample->cpu_instructions != 0;
    draw_panel(plot, FIGURE_COST, cx_format(cx, "%s, by cause", sample->unit), left, (3 - has_device) * quarter);
    draw_panel(plot, FIGURE_RATE, has_device ? "utilisation" : "multiply-adds for each",
               left + (3 - has_device) * quarter, quarter);
    if (has_device)
        draw_panel(plot, FIGURE_TRAFFIC, "traffic with main memory", left + 3 * quarter, quarter);
    text_add(page, "</svg>\n");
}

static void write_table(const Plot *plot, const TnDesign *sample)
{
    Text *page = plot->page;
    Context *cx = page->cx;
    const char *number = "<td class=\"number\">";
    text_printf(page,
                "<table>\n<thead><tr><th>Design<th class=\"number\">%s%s<th>Bottleneck<th>Costliest layer\n<tbody>\n",
                sample->unit,
                sample->cpu_instructions ? "<th class=\"number\">Device cycles<th class=\"number\">CPU instructions"
                                           "<th class=\"number\">On the accelerator<th class=\"number\">Traffic"
                                           "<th class=\"number\">Utilisation"
                                         : "<th class=\"number\">Multiply-adds for each");
    for (const TnDesign *design = plot->designs; design < plot->designs + plot->count; design++) {
        text_printf(page, "<tr><td>%s", html_escape(cx, design->name));
        if (design->refusal) {
            text_printf(page, "<td class=\"place\" colspan=\"8\">refused: %s\n", html_escape(cx, design->refusal));
            continue;
        }
        text_printf(page, "%s%s", number, figure_text(cx, design, FIGURE_COST));
        if (sample->cpu_instructions)
            text_printf(page, "%s%s%s%s%s%s%s%s", number, html_count(cx, design->device_cycles), number,
                        html_count(cx, design->cpu_instructions), number,
                        html_percent(cx, (double)design->offloaded_macs / fmax((double)design->macs, 1)), number,
                        figure_text(cx, design, FIGURE_TRAFFIC));
        text_printf(page, "%s%s<td>%s: %s<td>%s\n", number, figure_text(cx, design, FIGURE_RATE),
                    html_escape(cx, design->bottleneck), html_percent(cx, design->bottleneck_share),
                    design->costliest_layer);
    }
    text_add(page, "</table>\n");
}

const char *sweep_page(Context *cx, const char *title, const TnDesign *designs, const CauseList *causes, int count)
{
    Text page = {.cx = cx};
    Plot plot = {&page, designs, causes, .count = count};
    const TnDesign *sample = &(TnDesign){.unit = "cost"};
    for (int i = count; i-- > 0;)
        sample = designs[i].refusal ? sample : &designs[i];
    html_begin(&page, html_escape(cx, title));
    text_printf(&page, "<header><h1>%s <small>%d design%s</small></h1></header>\n", html_escape(cx, title), count,
                count == 1 ? "" : "s");
    if (sample->cycle_model)
        text_printf(&page, "<p>Cycles are modelled, not measured. In the design %s, %s.</p>\n",
                    html_escape(cx, sample->name), html_escape(cx, sample->cycle_model));
    draw_plot(&plot, sample);
    write_table(&plot, sample);
    text_add(&page, "<footer>Tenon " TENON_VERSION "</footer>\n</html>\n");
    return cx->failed ? NULL : text_string(&page);
}
