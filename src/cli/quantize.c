/* `tenon quantize`, and its table of errors. */
#include "cli.h"

#include <stdio.h>
#include <string.h>

static TnKeep parse_keep(const char *word)
{
    const char *sign = strrchr(word, '=');
    if (!sign || sign == word)
        fail(EXIT_USAGE, "--keep takes a layer and int16 or float, as in --keep conv_0=int16, not `%s`", word);
    return (TnKeep){copy_start(word, (size_t)(sign - word)), sign + 1};
}

static void print_share(double share)
{
    if (share > 0)
        printf(" %8.2f%%", 100 * share);
    else
        printf(" %9s", "");
}

static void print_errors(const TnQuantized *quantized)
{
    int width = (int)strlen("layer");
    for (int i = 0; i < quantized->layer_count; i++)
        if ((int)strlen(quantized->layers[i].name) > width)
            width = (int)strlen(quantized->layers[i].name);
    printf("%-*s  %-6s %9s %9s %9s\n", width, "layer", "result", "weights", "rounding", "total");
    for (const TnLayerError *layer = quantized->layers; layer < quantized->layers + quantized->layer_count; layer++) {
        printf("%-*s  %-6s", width, layer->name, layer->precision);
        print_share(layer->weight_error);
        print_share(layer->rounding_error);
        printf(" %8.2f%%%s%s\n", 100 * layer->total_error, layer->why_float ? "  " : "",
               layer->why_float ? layer->why_float : "");
    }
    puts(
        "\nErrors are root mean squares, relative to the floats. A layer's own are those of its weights and of rounding its\n"
        "result; the total includes the layers before it. --keep LAYER=int16 or LAYER=float gives a layer more bits.");
}

void perform_quantize(const Invocation *invocation)
{
    Words given = invocation->values[OPTION_KEEP];
    TnKeep *kept = allocate(given.count, sizeof *kept);
    for (int i = 0; i < given.count; i++)
        kept[i] = parse_keep(given.items[i]);
    TnQuantizing quantizing = {.kept = kept,
                               .kept_count = given.count,
                               .has_int8_io = option_choice(invocation, OPTION_IO, 0) == 1,
                               .path = option_required(invocation, OPTION_FOLDER, "file to write")};
    option_required(invocation, OPTION_CALIBRATION, "stack of cases");
    if (!has_extension(quantizing.path, ".tn"))
        fail(EXIT_USAGE, "the result is a .tn graph, so its name must end in .tn, unlike %s", quantizing.path);
    TnModel *model = compile(invocation, TN_STAGE_GRAPH);
    const TnTensor *const *declared = tn_model_inputs(model, &quantizing.input_count);
    const char **paths = assign_paths(invocation, OPTION_CALIBRATION, declared, quantizing.input_count);
    check(tn_model_load_cases(model, paths, quantizing.input_count, option_integer(invocation, OPTION_CASES, 1),
                              &quantizing.calibration));
    const TnQuantized *quantized;
    check(tn_model_quantize(model, &quantizing, &quantized));
    print_errors(quantized);
}
