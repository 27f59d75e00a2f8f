/* Where the cost goes, by operator: one bar, with the costliest first. */
#include "report/charts.h"

#include "ops/operator.h"

#include <math.h>
#include <string.h>

enum { NAMED_OPERATORS = 5, WHOLE_BAR = 1000, SHORTEST_LABELLED = 50 };

/* A layer that has been rewritten has no operator, but is still named after it: depthwise_2. */
static const char *without_number(Context *cx, const char *name)
{
    const char *gap = strrchr(name, '_');
    return gap && gap > name && !gap[1 + strspn(gap + 1, "0123456789")] ? cx_substring(cx, name, (size_t)(gap - name))
                                                                        : name;
}

static void draw_part(Text *page, const char *colour, const char *name, double share)
{
    const char *label = cx_format(page->cx, "%s %s", name, html_percent(page->cx, share));
    long length = lround(WHOLE_BAR * share);
    if (length)
        text_printf(page, "<div class=\"%s\" style=\"flex:%ld\" title=\"%s\">%s</div>", colour, length, label,
                    length >= SHORTEST_LABELLED ? label : "");
}

void chart_operators(Text *page, const Graph *graph, const double *costs)
{
    Context *cx = page->cx;
    NameList names = {0};
    double *sums = cx_array(cx, double, graph->layers.count), total = 0;
    for (int i = 0; i < graph->layers.count; i++) {
        const Layer *layer = graph->layers.items[i];
        const char *name = layer->op ? layer->op->name : without_number(cx, layer_shown_for(layer)->name);
        names_add(cx, &names, name);
        if (cx->failed)
            return;
        sums[names_find(names, name)] += costs[i];
        total += costs[i];
    }
    if (names.count < 2 || total <= 0)
        return;
    text_add(page, "<div class=\"operators\">");
    double rest = total;
    for (int part = 0; part < NAMED_OPERATORS; part++) {
        int costliest = 0;
        for (int i = 0; i < names.count; i++)
            costliest = sums[i] > sums[costliest] ? i : costliest;
        draw_part(page, cx_format(cx, "colour%d", part), names.items[costliest], sums[costliest] / total);
        rest -= sums[costliest];
        sums[costliest] = 0;
    }
    draw_part(page, "own", "others", rest / total);
    text_add(page, "</div>\n");
}
