#include "report/report.h"

#include "compile/unused.h"
#include "emit/kernel.h"
#include "memory/plan.h"
#include "report/charts.h"
#include "report/peak.h"
#include "run/traced_cycles.h"
#include "syntax/print.h"

#include <math.h>

enum { BAR_PIXELS = 140 };

typedef struct Report {
    Context *cx;
    const Program *program;
    const Graph *graph;
    const Target *target;
    Timing timing;
    double layers_cost; /* their sum, which differs a little from the time of a whole run */
    int costliest;
    const Peak *const *peaks;
    const Activity *activities; /* NULL unless an accelerator was simulated */
    Text page;
} Report;

static const struct {
    const char *heading, *many, *one;
} units[] = {[COST_MICROSECONDS] = {"Time (µs)", "µs", "µs"},
             [COST_INSTRUCTIONS] = {"Instructions", "instructions", "instruction"},
             [COST_CYCLES] = {"Cycles", "cycles", "cycle"}};

static const char *cost_text(const Report *report, double cost)
{
    return report->timing.unit == COST_MICROSECONDS ? html_tenths(report->cx, cost)
                                                    : html_count(report->cx, llround(cost));
}

static double share_of_cost(const Report *report, int position)
{
    return report->layers_cost > 0 ? report->timing.layers[position] / report->layers_cost : 0;
}

/* What the layer would cost at the peak; 0 if that is not known. */
static double cost_at_peak(const Report *report, int position)
{
    const Peak *peak = report->peaks[position];
    const Layer *layer = report->graph->layers.items[position];
    return peak ? (double)layer_costed_macs(layer, &report->timing) / peak->macs_per_unit : 0;
}

static void write_figure(Report *report, const char *value, const char *meaning)
{
    text_printf(&report->page, "<div><b>%s</b> %s</div>", value, meaning);
}

static void write_size(Report *report, int64_t bytes, const char *meaning)
{
    text_printf(&report->page, "<div title=\"%s bytes\"><b>%s</b> %s</div>", html_count(report->cx, bytes),
                html_bytes(report->cx, bytes), meaning);
}

static void write_figures(Report *report)
{
    Context *cx = report->cx;
    const Program *program = report->program;
    int64_t macs = 0, offloaded_macs = 0;
    double least_cost = 0;
    for (int i = 0; i < report->graph->layers.count; i++) {
        const Layer *layer = report->graph->layers.items[i];
        macs += layer_in_all(layer, layer->macs);
        offloaded_macs += layer_in_all(layer, layer->lowered.offloaded_macs);
        least_cost += cost_at_peak(report, i);
    }
    text_add(&report->page, "<div class=\"figures\">");
    write_figure(report, cost_text(report, report->timing.total),
                 report->timing.cycle_model ? "modelled cycles" : units[report->timing.unit].many);
    if (report->timing.modelled)
        write_figure(report, cost_text(report, report->timing.modelled->total), "modelled cycles");
    if (report->timing.system) {
        write_figure(report, html_count(cx, report->timing.system->device_cycles), "were the CPU free");
        write_figure(report, html_count(cx, report->timing.system->cpu_instructions), "CPU instructions");
    }
    write_figure(report, html_count(cx, macs), "multiply-adds");
    if (least_cost > 0)
        write_figure(report, html_percent(cx, least_cost / report->layers_cost), "of peak");
    if (report->target->device && macs)
        write_figure(report, html_percent(cx, (double)offloaded_macs / (double)macs), "on the accelerator");
    write_size(report, report->graph->workspace_bytes, "workspace");
    write_size(report, program->constant_bytes, "constants");
    if (program->sizes.code_bytes)
        write_size(report, program->sizes.code_bytes, "code");
    if (report->timing.stack_bytes)
        write_size(report, report->timing.stack_bytes, "stack");
    text_add(&report->page, "</div>\n");
}

static void write_head(Report *report)
{
    Context *cx = report->cx;
    const Program *program = report->program;
    Text *page = &report->page;
    const char *name = html_escape(cx, build_name(&program->options)), *target = html_escape(cx, report->target->name);
    html_begin(page, cx_format(cx, "%s on %s", name, target));
    int threads = program->options.lower.threads;
    text_printf(page, "<header><h1>%s <small>on %s%s</small></h1>\n", name, target,
                threads > 1 ? cx_format(cx, ", %d threads", threads) : "");
    text_printf(page,
                "<nav><a href=\"#graph\">Graph</a><a href=\"#layers\">Layers</a>%s<a href=\"#workspace\">Workspace</a>"
                "<a href=\"#kernels\">Kernels</a></nav></header>\n",
                report->target->device ? "<a href=\"#queues\">Queues</a>" : "");
    write_figures(report);
    chart_operators(page, report->graph, report->timing.layers);
    const char *cycle_model = (report->timing.modelled ? report->timing.modelled : &report->timing)->cycle_model;
    if (cycle_model)
        text_printf(page, "<p>Cycles are modelled, not measured: %s.</p>\n", html_escape(cx, cycle_model));
    vec_each (sentence, graph_unused_instrs(cx, report->graph, &program->options.lower))
        text_printf(page, "<p class=\"remark\">%s</p>\n", html_escape(cx, *sentence));
    if (report->timing.unit == COST_MICROSECONDS && program->runner.count && !program->options.runner)
        text_add(page, "<p>These are an emulator's times, which say little about the real machine.</p>\n");
}

static void begin_section(Report *report, const char *anchor, const char *title, const char *note)
{
    text_printf(&report->page, "<h2 id=\"%s\">%s <small>%s</small></h2>\n", anchor, title, note);
}

static void write_place(Report *report, const Layer *layer)
{
    Text *page = &report->page;
    text_printf(page, "<td class=\"place\"><span>%s</span> ", layer_uses_device(layer) ? "accelerator" : "CPU");
    if (layer->lowered.offloaded_macs && layer->lowered.offloaded_macs < layer->macs)
        text_printf(page, "for %s of its multiply-adds",
                    html_percent(report->cx, (double)layer->lowered.offloaded_macs / (double)layer->macs));
    vec_each (line, remarks_lines(report->cx, layer->remarks))
        text_printf(page, "<div class=\"remark\">%s</div>", html_escape(report->cx, *line));
}

static void write_row(Report *report, int position)
{
    Context *cx = report->cx;
    Text *page = &report->page;
    const Layer *layer = report->graph->layers.items[position];
    double cost = report->timing.layers[position], most = report->timing.layers[report->costliest];
    const char *link = cx_format(cx, "<a href=\"#kernel-%s\">%s</a>", layer_shown_for(layer)->name, layer->name);
    text_printf(page, "<tr class=\"%s\"><td>%s<td>%s", layer_uses_device(layer) ? "device" : "cpu",
                layer->flow ? layer->name : link,
                layer->outputs.count ? tensor_type_text(cx, layer->outputs.items[0]) : "");
    write_place(report, layer);
    text_printf(page, "<td class=\"number\">%s", layer->macs ? html_count(cx, layer_in_all(layer, layer->macs)) : "");
    if (report->timing.modelled)
        text_printf(page, "<td class=\"number\">%s", cost_text(report, report->timing.modelled->layers[position]));
    if (report->activities)
        text_printf(page, "<td class=\"number\">%s<td class=\"number\">%s",
                    html_count(cx, report->activities[position].device_cycles),
                    html_count(cx, report->activities[position].cpu_instructions));
    text_printf(page, "<td class=\"number\">%s<td><div class=\"bar\" style=\"width:%ldpx\"></div>%s",
                cost_text(report, cost), most > 0 ? lround(BAR_PIXELS * cost / most) : 0,
                html_percent(cx, share_of_cost(report, position)));
    text_printf(page, "<td class=\"number\">%s\n",
                report->peaks[position] ? html_percent(cx, cost_at_peak(report, position) / cost) : "");
}

static void write_layers(Report *report)
{
    Text *page = &report->page;
    begin_section(report, "layers", "Layers", "in the order that they run in");
    text_printf(
        page,
        "<div class=\"long\"><table>\n<thead><tr><th>Layer<th>Result<th>Runs on<th class=\"number\">Multiply-adds"
        "%s<th class=\"number\">%s<th>Share<th class=\"number\">Of peak\n<tbody>\n",
        report->activities        ? "<th class=\"number\">Device cycles<th class=\"number\">CPU instructions"
        : report->timing.modelled ? "<th class=\"number\">Modelled cycles"
                                  : "",
        units[report->timing.unit].heading);
    for (int i = 0; i < report->graph->layers.count; i++)
        write_row(report, i);
    text_add(page, "</table></div>\n");
    Map told = {0};
    for (int i = 0; i < report->graph->layers.count; i++) {
        const Peak *peak = report->peaks[i];
        if (!peak || map_get(&told, peak))
            continue;
        map_put(report->cx, &told, peak, peak);
        bool is_slow = peak->macs_per_unit < 1;
        text_printf(page, "<p>The peak is %s multiply-adds per %s%s%s: %s.</p>\n",
                    html_tenths(report->cx, peak->macs_per_unit * (is_slow ? 100 : 1)), is_slow ? "100 " : "",
                    is_slow ? units[report->timing.unit].many : "", is_slow ? "" : units[report->timing.unit].one,
                    html_escape(report->cx, peak->source));
    }
}

static void write_queues(Report *report)
{
    begin_section(report, "queues", "Queues", "how busy each is over time; each kernel below has a closer view");
    if (report->activities)
        chart_queues(&report->page, report->program, report->activities, 0, report->graph->layers.count);
    else
        text_printf(&report->page, "<p>There is no timeline: %s.</p>\n",
                    report->timing.system
                        ? "the model has no layers"
                        : "the description's own <code>runtime</code> ran, not a simulator of Tenon's");
}

static void write_workspace(Report *report)
{
    begin_section(
        report, "workspace", "Workspace",
        "each buffer's bytes while it is live; grey ones are a layer's own, and overlapping ones overwrite each other as it runs");
    if (report->graph->workspace_bytes && report->graph->layers.count)
        chart_workspace(&report->page, report->graph);
    else
        text_add(&report->page, "<p>No layer needs any.</p>\n");
}

static const char *kernel_c(const Report *report, const Layer *layer)
{
    CFile *file = cfile_begin(report->cx, &report->program->options.lower);
    vec_each (buffer, memory_overlapped(report->cx, layer))
        cfile_note_overlap(file, *buffer);
    emit_kernel(file, layer->lowered.proc, "");
    return cfile_kernels_text(file);
}

static const char *schedule_text(const Report *report, const Layer *layer)
{
    if (layer->scheduled.strip_count)
        return cx_format(report->cx, "# A run of layers, in %lld strips, to meet the workspace limit.\n",
                         (long long)layer->scheduled.strip_count);
    return print_schedule(report->cx, layer->name, layer->scheduled.steps);
}

static void write_kernel(Report *report, int position, NameList twins)
{
    Context *cx = report->cx;
    Text *page = &report->page;
    const Layer *layer = report->graph->layers.items[position];
    bool is_open = layer == layer_shown_for(report->graph->layers.items[report->costliest]);
    text_printf(page, "<details%s><summary>%s <small>", is_open ? " open" : "", layer->name);
    text_printf(page, "%s %s", cost_text(report, report->timing.layers[position]), units[report->timing.unit].many);
    if (twins.count)
        text_printf(page, " · also runs as %s", text_join(cx, twins, ", "));
    /* A browser opens the details to reach an anchor within them. */
    text_printf(page, "</small></summary>\n<div class=\"kernel\" id=\"kernel-%s\">\n", layer->name);
    if (report->activities && report->activities[position].cycles)
        chart_queues(page, report->program, report->activities, position, 1);
    const char *source = cx_format(cx, "%s\n%s", schedule_text(report, layer), print_kernel(cx, layer->kernel));
    text_printf(page, "<pre class=\"schedule\">%s</pre><pre class=\"c\">%s</pre></div></details>\n",
                html_code(cx, source, false), html_code(cx, kernel_c(report, layer), true));
}

static void write_kernels(Report *report)
{
    Context *cx = report->cx;
    LayerList layers = report->graph->layers;
    NameList *twins = cx_array(cx, NameList, layers.count);
    Map twins_of = {0};
    for (int i = 0; i < layers.count && !cx->failed; i++) {
        NameList *shown = map_get(&twins_of, layer_shown_for(layers.items[i]));
        if (shown)
            vec_push(cx, shown, layers.items[i]->name);
        map_put(cx, &twins_of, layers.items[i], &twins[i]);
    }
    begin_section(report, "kernels", "Kernels", "each one's schedule and definition, beside its C");
    for (int i = 0; i < layers.count && !cx_should_stop(cx); i++)
        if (!layers.items[i]->lowered.twin && !layers.items[i]->flow)
            write_kernel(report, i, twins[i]);
}

static bool measure(Report *report, const Cases *inputs, double seconds)
{
    Cases last = cases_last(report->cx, inputs);
    if (!program_time(report->program, &last, seconds, &report->timing) ||
        !program_model_cycles(report->program, &last, &report->timing))
        return false;
    for (int i = 0; i < report->graph->layers.count; i++) {
        report->layers_cost += report->timing.layers[i];
        if (report->timing.layers[i] > report->timing.layers[report->costliest])
            report->costliest = i;
    }
    report->peaks = peaks_of_layers(report->program, &report->timing, seconds / 4);
    if (report->timing.system && report->layers_cost > 0)
        report->activities = report->timing.system->layers;
    return !report->cx->failed;
}

const char *report_page(const Program *program, const Cases *inputs, double seconds)
{
    Context *cx = program->cx;
    Report report = {cx, program, program->graph, program->options.lower.target, .page = {.cx = cx}};
    if (!measure(&report, inputs, seconds))
        return NULL;
    write_head(&report);
    begin_section(&report, "graph", "Graph",
                  report.target->device ? "after fusion; a bar is a layer's cost, and orange is the accelerator"
                                        : "after fusion; a bar is a layer's cost");
    text_add(&report.page, "<div class=\"long\">");
    chart_graph(&report.page, report.graph, report.timing.layers);
    text_add(&report.page, "</div>\n");
    write_layers(&report);
    if (report.target->device)
        write_queues(&report);
    write_workspace(&report);
    write_kernels(&report);
    text_add(&report.page, "<footer>Tenon " TENON_VERSION "</footer>\n</html>\n");
    return cx->failed ? NULL : text_string(&report.page);
}
