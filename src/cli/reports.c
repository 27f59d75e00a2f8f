/* What `run` and `bench` print. */
#include "cli.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN_ELEMENTS = 16 };

void print_tensor_summary(const TnTensor *tensor)
{
    int64_t count = tn_tensor_elements(tensor), largest_at = 0;
    double least = INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = tn_tensor_element(tensor, i);
        least = fmin(least, value);
        sum += value;
        if (value > tn_tensor_element(tensor, largest_at))
            largest_at = i;
    }
    int digits = strncmp(tn_tensor_dtype(tensor), "float", 5) == 0 ? 6 : 15;
    printf("%s: %s\n ", tn_tensor_name(tensor), tn_tensor_type_text(tensor));
    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++)
        printf(" %.*g", digits, tn_tensor_element(tensor, i));
    puts(count > SHOWN_ELEMENTS ? " ..." : "");
    if (count > 1)
        printf("  least %.*g, mean %.6g, largest %.*g at element %lld\n", digits, least, sum / (double)count, digits,
               tn_tensor_element(tensor, largest_at), (long long)largest_at);
}

/* How a measurement's costs are named and printed. */
typedef struct Unit {
    const char *key, *heading, *rate_heading;
    int decimals;
    double rate_of_one_mac; /* in one unit */
    bool has_parts;         /* the device's and the CPU's */
    bool has_cycles;        /* beside the instructions */
} Unit;

static Unit unit_of(const TnMeasurement *measurement)
{
    if (measurement->instructions)
        return (Unit){"instructions", "instructions", "MACs each", 0, 1, false, measurement->cycle_model != NULL};
    if (measurement->cycles || measurement->cycle_model)
        return (Unit){"cycles", "cycles", "MACs each", 0, 1, measurement->cycle_model && measurement->has_accelerator,
                      false};
    return (Unit){"latency_us", "time (us)", "GOP/s", 2, 2e-3, false, false};
}

static TnLayerTime total_of(const TnMeasurement *measurement)
{
    return (TnLayerTime){.name = "total",
                         .latency_us = measurement->latency_us,
                         .instructions = measurement->instructions,
                         .cycles = measurement->cycles,
                         .macs = measurement->macs,
                         .offloaded_macs = measurement->offloaded_macs,
                         .device_cycles = measurement->device_cycles,
                         .cpu_instructions = measurement->cpu_instructions};
}

static double cost_of(TnLayerTime row)
{
    return row.instructions ? (double)row.instructions : row.cycles ? (double)row.cycles : row.latency_us;
}

static void print_row(int name_width, Unit unit, TnLayerTime row, double share)
{
    printf("%-*s %12.*f %6.1f%%", name_width, row.name, unit.decimals, cost_of(row), 100 * share);
    if (unit.has_parts)
        printf(" %13lld %16lld", (long long)row.device_cycles, (long long)row.cpu_instructions);
    if (unit.has_cycles)
        printf(" %12lld", (long long)row.cycles);
    if (row.macs)
        printf(" %14lld", (long long)row.macs);
    if (row.macs && cost_of(row) > 0)
        printf(" %9.2f", unit.rate_of_one_mac * (double)row.macs / cost_of(row));
    puts("");
}

/* Layers with the same remarks are listed together. */
static void print_remarks(const TnLayerTime *layers, int count)
{
    for (int i = 0; i < count; i++) {
        const char *text = layers[i].remarks_text;
        int first = 0;
        while (strcmp(layers[first].remarks_text, text) != 0)
            first++;
        if (first < i || !*text)
            continue;
        for (int j = i; j < count; j++)
            if (strcmp(layers[j].remarks_text, text) == 0)
                printf("%s%s", j == i ? "\n" : ", ", layers[j].name);
        printf(":\n  ");
        for (const char *c = text; *c; c++)
            printf(*c == '\n' ? "%c  " : "%c", *c);
        puts("");
    }
}

void print_measurement(const TnMeasurement *measurement)
{
    Unit unit = unit_of(measurement);
    int width = (int)strlen("kernel");
    double sum = 0;
    for (int i = 0; i < measurement->layer_count; i++) {
        int length = (int)strlen(measurement->layers[i].name);
        width = length > width ? length : width;
        sum += cost_of(measurement->layers[i]);
    }
    printf("%-*s %12s %7s%s %14s %9s\n", width, "kernel", unit.heading, "share",
           unit.has_parts    ? " device cycles CPU instructions"
           : unit.has_cycles ? "       cycles"
                             : "",
           "MACs", unit.rate_heading);
    for (int i = 0; i < measurement->layer_count; i++)
        print_row(width, unit, measurement->layers[i], sum > 0 ? cost_of(measurement->layers[i]) / sum : 0);
    print_row(width, unit, total_of(measurement), 1);
    printf("\nworkspace %lld bytes, constants %lld bytes", (long long)measurement->workspace_bytes,
           (long long)measurement->constant_bytes);
    if (measurement->code_bytes)
        printf(", code %lld bytes, static data %lld bytes", (long long)measurement->code_bytes,
               (long long)measurement->static_data_bytes);
    if (measurement->stack_bytes)
        printf(", stack %lld bytes", (long long)measurement->stack_bytes);
    puts("");
    if (measurement->has_accelerator && measurement->macs)
        printf("%.1f%% of the MACs are on the accelerator.\n",
               100 * (double)measurement->offloaded_macs / (double)measurement->macs);
    if (measurement->cycle_model)
        printf("Cycles are modelled, not measured: %s.\n", measurement->cycle_model);
    if (measurement->is_emulated && measurement->latency_us > 0)
        puts("These are the emulator's times, which say little about the real machine; see --runner.");
    print_remarks(measurement->layers, measurement->layer_count);
}

/* NULL, which leaves a key out, unless it applies. */
static json_t *integer_if(bool applies, int64_t value)
{
    return applies ? json_integer(value) : NULL;
}

static json_t *remarks_json(TnLayerTime row)
{
    json_t *list = row.remark_count ? json_array() : NULL;
    for (int i = 0; i < row.remark_count; i++) {
        const TnRemark *remark = &row.remarks[i];
        json_array_append_new(list, json_pack("{s:b, s:s, s:s, s:s*, s:s*}", "used", !remark->why_not, "kind",
                                              remark->kind, "subject", remark->subject, "stage", remark->stage,
                                              "why_not", remark->why_not));
    }
    return list;
}

static json_t *row_json(const TnMeasurement *measurement, const char *name, TnLayerTime row)
{
    Unit unit = unit_of(measurement);
    json_t *cost = unit.decimals ? json_real(cost_of(row)) : json_integer((json_int_t)cost_of(row));
    return json_pack("{s:s*, s:o, s:o*, s:o*, s:o*, s:I, s:o*, s:s*, s:o*}", "name", name, unit.key, cost, "cycles",
                     integer_if(unit.has_cycles, row.cycles), "device_cycles",
                     integer_if(unit.has_parts, row.device_cycles), "cpu_instructions",
                     integer_if(unit.has_parts, row.cpu_instructions), "macs", (json_int_t)row.macs, "offloaded_macs",
                     integer_if(measurement->has_accelerator, row.offloaded_macs), "why_on_cpu", row.why_on_cpu,
                     "remarks", remarks_json(row));
}

void print_measurement_json(const TnMeasurement *measurement)
{
    json_t *root = row_json(measurement, NULL, total_of(measurement)), *kernels = json_array();
    bool is_whole = true;
    for (int i = 0; i < measurement->layer_count; i++)
        is_whole &=
            !json_array_append_new(kernels, row_json(measurement, measurement->layers[i].name, measurement->layers[i]));
    json_t *sizes = json_pack(
        "{s:I, s:I, s:o*, s:o*, s:o*, s:o*, s:s*, s:o}", "workspace_bytes", (json_int_t)measurement->workspace_bytes,
        "constant_bytes", (json_int_t)measurement->constant_bytes, "code_bytes",
        integer_if(measurement->code_bytes, measurement->code_bytes), "static_data_bytes",
        integer_if(measurement->code_bytes, measurement->static_data_bytes), "stack_bytes",
        integer_if(measurement->stack_bytes, measurement->stack_bytes), "emulated",
        measurement->is_emulated ? json_true() : NULL, "cycles_modelled", measurement->cycle_model, "kernels", kernels);
    is_whole &= !json_object_update_new(root, sizes) && !json_dumpf(root, stdout, JSON_REAL_PRECISION(10));
    json_decref(root);
    if (!is_whole)
        fail(EXIT_REFUSED, "cannot print the measurement as JSON");
    puts("");
}

void print_line(void *prefix, const char *message)
{
    fprintf(stderr, "%s%s\n", (const char *)prefix, message);
}
