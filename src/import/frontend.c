#include "base/file.h"
#include "base/text.h"
#include "import/source_file.h"

#include <string.h>

/* The importers of models do this themselves, because there such an input may decide shapes. */
static bool fix_inputs(Context *cx, Graph *graph, const char *path, const ReadOptions *options)
{
    vec_each (fixed, options->fixed_inputs) {
        NameList names = tensor_names(cx, graph->inputs);
        int position = names_find(names, fixed->name);
        if (position < 0)
            return refuse_fixed_input(cx, fixed, path, names);
        if (!fix_input(cx, fixed, graph->inputs.items[position]))
            return false;
        graph->is_lone_kernel = false;
        for (graph->inputs.count--; position < graph->inputs.count; position++)
            graph->inputs.items[position] = graph->inputs.items[position + 1];
    }
    return true;
}

Graph *frontend_read_source(Context *cx, const Source *source, const ReadOptions *options)
{
    Dimensions dimensions;
    SourceFile file = {.source = source};
    if (script_recognizes(source)) {
        Graph *graph = dimensions_begin(cx, options->dimensions, file.sizes, &dimensions)
                           ? tvmscript_import(cx, source, options, &dimensions)
                           : NULL;
        return graph && fix_inputs(cx, graph, source->path, options) ? graph : NULL;
    }
    if (!source_file_parse(cx, &file, options->target_instrs) ||
        !dimensions_begin(cx, options->dimensions, file.sizes, &dimensions))
        return NULL;
    Graph *graph = source_file_entry(cx, &file, options, &dimensions);
    if (!graph || !dimensions_all_used(cx, &dimensions, source->path) || !fix_inputs(cx, graph, source->path, options))
        return NULL;
    graph->instrs = file.instrs;
    name_layers(cx, graph);
    return !cx->failed && overrides_apply(cx, graph, &file) ? graph : NULL;
}

/* What a file that is no model seems to be, or NULL if it may be `.tn` text. */
static const char *mistaken_file(const uint8_t *bytes, size_t size_bytes)
{
    static const char *const known[][2] = {
        {"\x93NUMPY", "is a NumPy array, not a model"},
        {"\x89HDF", "is an HDF5 file; convert a Keras model to TFLite first"},
        {"PK\3\4", "is a zip archive; unpack it, or export a Keras or PyTorch model to TFLite or ONNX first"},
        {"\x1f\x8b", "is compressed with gzip; unpack it first"},
        {"GGUF", "is a GGUF file; export the model to ONNX first"},
        {"\x80\2", "is a Python pickle; export a PyTorch model to ONNX first"},
        {"{\"", "is JSON, not a model; a failed download may have left it"},
        {"404", "is a server's error message, not a model; download the file again"},
        {"Not Found", "is a server's error message, not a model; download the file again"},
        {"Entry not found", "is a server's error message, not a model; download the file again"},
    };
    if (!size_bytes)
        return "is empty";
    for (int i = 0; i < COUNT_OF(known); i++)
        if (bytes_start_with(bytes, size_bytes, known[i][0]))
            return known[i][1];
    bool is_all_zeros = !bytes[0] && !memcmp(bytes, bytes + 1, size_bytes - 1);
    return is_all_zeros ? "holds only zeros, as an unfinished download does" : NULL;
}

/* An ONNX model has no mark, and its fields may come in any order; but their tags and lengths are control codes. */
static bool looks_like_text(const uint8_t *bytes, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        if (bytes[i] < '\t' || (bytes[i] > '\r' && bytes[i] < ' '))
            return false;
    return true;
}

static bool read_supplied_kernels(Context *cx, ReadOptions *options)
{
    InstrList instrs = options->target_instrs;
    vec_each (path, options->overlay_paths) {
        SourceFile file = {.source = source_read(cx, *path), .is_overlay = true};
        if (!file.source || !source_file_parse(cx, &file, instrs))
            return false;
        instrs = instrs_visible(cx, file.instrs, instrs);
        vec_append(cx, &options->supplied_kernels, file.kernels);
    }
    return true;
}

static Graph *read_model(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes, ReadOptions options)
{
    Dimensions dimensions;
    bool is_tflite = tflite_recognizes(bytes, size_bytes);
    if (options.entry && !is_tflite)
        cx_fail(cx, "--entry chooses a kernel, a graph or a TFLite signature, but %s is an ONNX model", path);
    if (cx->failed || !dimensions_begin(cx, options.dimensions, (SizeDeclarationList){0}, &dimensions) ||
        !read_supplied_kernels(cx, &options))
        return NULL;
    Graph *graph = is_tflite ? tflite_import(cx, path, bytes, size_bytes, &options, &dimensions)
                             : onnx_import(cx, path, bytes, size_bytes, &options, &dimensions);
    if (!graph || !dimensions_all_used(cx, &dimensions, path))
        return NULL;
    graph->sizes = dimensions.open;
    name_layers(cx, graph);
    return cx->failed ? NULL : graph;
}

static bool starts_like_source(Context *cx, const Source *source)
{
    if (script_recognizes(source))
        return true;
    Lexer lexer = lexer_start(cx, source);
    return !cx_take_refusal(cx) && source_file_starts_here(&lexer);
}

static bool loads_other_files(NameList paths_read, const ReadOptions *options)
{
    vec_each (path, paths_read) {
        bool is_given = false;
        vec_each (fixed, options->fixed_inputs)
            is_given |= !strcmp(fixed->path, *path);
        if (!is_given)
            return true;
    }
    return false;
}

/* Whoever runs a download expects data, so text that is not named as a source may neither bring C nor read files. */
static Graph *read_text_named_like_data(Context *cx, const Source *source, const ReadOptions *options)
{
    if (!starts_like_source(cx, source)) {
        cx_fail(cx, "%s is no model, but %zu bytes of text: a download may have failed or been cut off", source->path,
                strlen(source->text));
        return NULL;
    }
    const struct PathRead *mark = cx->paths_read;
    Graph *graph = frontend_read_source(cx, source, options);
    if (graph && (graph->instrs.count || loads_other_files(files_read_since(cx, mark), options)))
        cx_fail(cx, "%s is not named as a source, but it is text that %s; if you trust it, rename it to *.tn or *.py",
                source->path, graph->instrs.count ? "carries C" : "loads other files");
    return cx->failed ? NULL : graph;
}

Graph *frontend_read_file(Context *cx, const char *path, const ReadOptions *options)
{
    size_t size_bytes;
    const uint8_t *bytes = file_read(cx, path, &size_bytes);
    if (!bytes || !file_check_is_fetched(cx, path, bytes, size_bytes))
        return NULL;
    if (tflite_recognizes(bytes, size_bytes) || onnx_recognizes(bytes, size_bytes))
        return read_model(cx, path, bytes, size_bytes, *options);
    const char *mistake = mistaken_file(bytes, size_bytes);
    if (mistake) {
        cx_fail(cx, "%s %s", path, mistake);
        return NULL;
    }
    if (path_has_extension(path, ".onnx") && !looks_like_text(bytes, size_bytes))
        return read_model(cx, path, bytes, size_bytes, *options);
    const Source *source = source_from_bytes(cx, path, bytes, size_bytes);
    bool is_named_as_source =
        path_has_extension(path, ".tn") || path_has_extension(path, ".py") || path_has_extension(path, ".tvmscript");
    if (source)
        return (is_named_as_source ? frontend_read_source : read_text_named_like_data)(cx, source, options);
    const char *reason = cx->error;
    if (!cx_take_refusal(cx) || cx->failed)
        return NULL;
    if (path_has_extension(path, ".tflite")) {
        cx_fail(cx, "%s is damaged or cut off: it lacks the mark TFL3 that TFLite models start with", path);
    } else {
        cx_fail(cx, "%s, nor a TFLite or ONNX model", reason);
    }
    return NULL;
}
