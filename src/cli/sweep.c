/* The values that `sweep` takes, and what it prints. */
#include "cli.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

enum { MOST_VALUES = 4096 };

/* NAME=4,8,16, where an item may also be a range, 1..4 */
TnParameter parse_parameter(const char *word)
{
    const char *item = strchr(word, '=');
    if (!item || item == word || !item[1])
        fail(EXIT_USAGE, "--param takes a name and its values, as in --param DIM=8,16,32, not `%s`", word);
    int64_t *values = allocate(MOST_VALUES, sizeof *values);
    TnParameter parameter = {copy_start(word, (size_t)(item - word)), values, 0};
    for (; item; item = strchr(item + 1, ',')) {
        char *first = copy_start(item + 1, strcspn(item + 1, ",")), *dots = strstr(first, "..");
        if (dots)
            *dots = '\0';
        int64_t from = parse_integer("--param", first), to = dots ? parse_integer("--param", dots + 2) : from;
        if (from < 0 || to < from || to > INT32_MAX || to - from >= MOST_VALUES - parameter.count)
            fail(EXIT_USAGE, "--param takes up to %d values from 0 to %d, and ranges that go upwards, not `%s`",
                 MOST_VALUES, INT32_MAX, word);
        while (from <= to)
            values[parameter.count++] = from++;
    }
    return parameter;
}

static void print_design(const TnDesign *design)
{
    printf(" %12.*f", strcmp(design->unit, "latency_us") ? 0 : 2, design->cost);
    if (design->cpu_instructions)
        printf(" %13lld %16lld %8.1f%% %10.1f%% %13lld", (long long)design->device_cycles,
               (long long)design->cpu_instructions,
               design->macs ? 100 * (double)design->offloaded_macs / (double)design->macs : 0,
               100 * design->utilisation, (long long)design->traffic_bytes);
    else
        printf(" %9.2f", design->cost > 0 ? (double)design->macs / design->cost : 0);
    printf("  %s (%.0f%%)\n", design->bottleneck, 100 * design->bottleneck_share);
}

const TnDesign *best_design(const TnDesign *designs, int count)
{
    const TnDesign *best = NULL;
    for (int i = 0; i < count; i++)
        best = !designs[i].refusal && (!best || designs[i].cost < best->cost) ? &designs[i] : best;
    return best;
}

void print_sweep(const TnSweep *sweep, const TnDesign *designs, int count)
{
    const TnDesign *best = best_design(designs, count);
    int *widths = allocate(sweep->parameter_count, sizeof *widths);
    for (int p = 0; p < sweep->parameter_count; p++) {
        widths[p] = (int)strlen(sweep->parameters[p].name);
        for (int i = 0; i < count; i++) {
            int digits = snprintf(NULL, 0, "%lld", (long long)designs[i].values[p]);
            widths[p] = digits > widths[p] ? digits : widths[p];
        }
        printf("%s%*s", p ? " " : "", widths[p], sweep->parameters[p].name);
    }
    if (best)
        printf(" %12s %s  bottleneck", best->unit,
               best->cpu_instructions ? "device cycles CPU instructions offloaded utilisation traffic bytes"
                                      : "MACs each");
    puts("");
    for (const TnDesign *design = designs; design < designs + count; design++) {
        for (int p = 0; p < sweep->parameter_count; p++)
            printf("%s%*lld", p ? " " : "", widths[p], (long long)design->values[p]);
        if (design->refusal)
            printf("  refused: %s\n", design->refusal);
        else
            print_design(design);
    }
    if (best)
        printf("\nThe fastest is --target %s\n", best->target);
    if (best && best->cycle_model)
        printf("Cycles are modelled, not measured: %s.\n", best->cycle_model);
}

static json_t *figures_json(const TnDesign *design)
{
    json_t *cost =
        strcmp(design->unit, "latency_us") ? json_integer((json_int_t)design->cost) : json_real(design->cost);
    json_t *figures = json_pack(
        "{s:o, s:I, s:I, s:I, s:s, s:f, s:s}", design->unit, cost, "macs", (json_int_t)design->macs, "workspace_bytes",
        (json_int_t)design->workspace_bytes, "constant_bytes", (json_int_t)design->constant_bytes, "bottleneck",
        design->bottleneck, "bottleneck_share", design->bottleneck_share, "costliest_layer", design->costliest_layer);
    if (design->cycle_model)
        json_object_set_new(figures, "cycles_modelled", json_string(design->cycle_model));
    if (design->cpu_instructions)
        json_object_update_new(
            figures, json_pack("{s:I, s:I, s:I, s:f, s:I}", "device_cycles", (json_int_t)design->device_cycles,
                               "cpu_instructions", (json_int_t)design->cpu_instructions, "offloaded_macs",
                               (json_int_t)design->offloaded_macs, "utilisation", design->utilisation, "traffic_bytes",
                               (json_int_t)design->traffic_bytes));
    return figures;
}

void print_sweep_json(const TnSweep *sweep, const TnDesign *designs, int count)
{
    json_t *list = json_array(), *root = json_pack("{s:o}", "designs", list);
    bool is_whole = root != NULL;
    for (const TnDesign *design = designs; design < designs + count && is_whole; design++) {
        json_t *values = json_object();
        for (int p = 0; p < sweep->parameter_count; p++)
            json_object_set_new(values, sweep->parameters[p].name, json_integer(design->values[p]));
        json_t *row =
            json_pack("{s:o, s:s, s:s*}", "parameters", values, "target", design->target, "refused", design->refusal);
        is_whole =
            (design->refusal || !json_object_update_new(row, figures_json(design))) & !json_array_append_new(list, row);
    }
    is_whole = is_whole && !json_dumpf(root, stdout, JSON_REAL_PRECISION(10));
    json_decref(root);
    if (!is_whole)
        fail(EXIT_REFUSED, "cannot print the sweep as JSON");
    puts("");
}
