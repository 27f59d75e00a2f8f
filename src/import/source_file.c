/* file = (kernel | instr | graph | size | "schedule" pattern "{" command... "}" | "replace" pattern "with" name)...
 * pattern = name | string */
#include "import/source_file.h"

#include "base/text.h"
#include "syntax/parse.h"

#include <string.h>

const Proc *source_file_kernel(const SourceFile *file, const char *name)
{
    return map_get_name(&file->kernels_by_name, name);
}

void source_file_add_kernel(Context *cx, SourceFile *file, const Proc *kernel)
{
    vec_push(cx, &file->kernels, kernel);
    map_put_name(cx, &file->kernels_by_name, kernel->name, kernel);
}

NameList source_file_kernel_names(Context *cx, const SourceFile *file)
{
    NameList names = {0};
    vec_each (kernel, file->kernels)
        vec_push(cx, &names, (*kernel)->name);
    return names;
}

static const GraphText *find_graph(const SourceFile *file, const char *name)
{
    vec_each (graph, file->graphs)
        if (!strcmp(graph->name, name))
            return graph;
    return NULL;
}

InstrList instrs_visible(Context *cx, InstrList own, InstrList target_instrs)
{
    InstrList all = {0};
    vec_append(cx, &all, own);
    vec_each (instr, target_instrs)
        if (!instrs_find(own, (*instr)->meaning->name))
            vec_push(cx, &all, *instr);
    return all;
}

static void refuse_second(Lexer *lexer, Token name, const char *what)
{
    cx_fail_at(lexer->cx, name.location, "this file already has %s `%s`", what, name.text);
}

static void read_kernel(Lexer *lexer, SourceFile *file, InstrList outer_instrs)
{
    Token name = lexer_peek(lexer);
    const Proc *kernel = parse_kernel(lexer, instrs_visible(lexer->cx, file->instrs, outer_instrs));
    if (kernel && source_file_kernel(file, kernel->name))
        refuse_second(lexer, name, "a kernel named");
    else if (kernel)
        source_file_add_kernel(lexer->cx, file, kernel);
}

static void read_instr(Lexer *lexer, SourceFile *file, InstrList outer_instrs)
{
    Token name = lexer_peek(lexer);
    const Instr *instr = parse_instr(lexer, outer_instrs);
    if (instr && instrs_find(file->instrs, instr->meaning->name))
        refuse_second(lexer, name, "an instruction named");
    else if (instr)
        vec_push(lexer->cx, &file->instrs, instr);
}

static void skip_graph(Lexer *lexer, SourceFile *file)
{
    Token keyword = lexer_next(lexer), name = lexer->token;
    if (file->is_overlay)
        cx_fail_at(lexer->cx, keyword.location, "a file given with --with cannot hold a graph");
    GraphText graph = {.name = lexer_expect_name(lexer, "the graph's name")};
    graph.lexer = *lexer;
    if (find_graph(file, graph.name))
        refuse_second(lexer, name, "a graph named");
    vec_push(lexer->cx, &file->graphs, graph);
    for (int depth = 0; lexer->token.kind != TOKEN_END && !(depth <= 1 && lexer_at(lexer, "}")); lexer_next(lexer))
        depth += lexer_at(lexer, "{") - lexer_at(lexer, "}");
    lexer_expect(lexer, "}");
}

static void read_override(Lexer *lexer, OverrideList *overrides, Map *patterns)
{
    bool is_schedule = token_is(lexer_next(lexer), "schedule");
    Token name = lexer->token;
    Override override = {.location = name.location};
    override.pattern = name.kind == TOKEN_STRING ? lexer_next(lexer).text
                                                 : lexer_expect_name(lexer, "a kernel, a layer or a \"pattern*\"");
    if (map_get_name(patterns, override.pattern))
        refuse_second(lexer, name, is_schedule ? "a schedule for" : "a replacement for");
    map_put_name(lexer->cx, patterns, override.pattern, override.pattern);
    if (is_schedule)
        override.steps = parse_commands(lexer);
    else if (lexer_expect(lexer, "with"))
        override.kernel = lexer_expect_name(lexer, "a kernel's name");
    vec_push(lexer->cx, overrides, override);
}

bool source_file_starts_here(Lexer *lexer)
{
    return lexer_at(lexer, "kernel") || lexer_at(lexer, "instr") || lexer_at(lexer, "graph") ||
           lexer_at(lexer, "schedule") || lexer_at(lexer, "replace") || lexer_at(lexer, "size");
}

bool source_file_parse(Context *cx, SourceFile *file, InstrList outer_instrs)
{
    Lexer lexer = lexer_start(cx, file->source);
    Map scheduled = {0}, replaced = {0};
    while (!cx_should_stop(cx) && lexer.token.kind != TOKEN_END) {
        if (lexer_at(&lexer, "kernel"))
            read_kernel(&lexer, file, outer_instrs);
        else if (lexer_at(&lexer, "instr"))
            read_instr(&lexer, file, outer_instrs);
        else if (lexer_at(&lexer, "graph"))
            skip_graph(&lexer, file);
        else if (lexer_at(&lexer, "size") && !file->is_overlay)
            vec_push(cx, &file->sizes, size_declaration_parse(&lexer));
        else if (lexer_at(&lexer, "schedule"))
            read_override(&lexer, &file->schedules, &scheduled);
        else if (lexer_at(&lexer, "replace"))
            read_override(&lexer, &file->replacements, &replaced);
        else if (!lexer_accept(&lexer, ";"))
            lexer_fail_expected(&lexer, "`kernel`, `schedule`, `instr`, `graph` or `replace`");
    }
    return !cx->failed;
}

NameList sizes_bind_dimensions(Context *cx, const Proc *kernel, Dimensions *dimensions, Substitution *sizes)
{
    NameList unbound = {0};
    vec_each (size, kernel->sizes) {
        if (exprs_find(sizes->from, *size) >= 0)
            continue;
        int64_t value = dimension_size(cx, dimensions, (*size)->name);
        if (!value)
            cx_fail(cx, "--dim %s=0: a kernel's size must be at least 1, or else a range such as 0..8", (*size)->name);
        if (value >= 0)
            substitution_add(cx, sizes, *size, size_expr(cx, value));
        else
            vec_push(cx, &unbound, (*size)->name);
    }
    return unbound;
}

bool refuse_unbound_sizes(Context *cx, const Proc *kernel)
{
    Text names = {.cx = cx}, options = {.cx = cx};
    vec_each (size, kernel->sizes) {
        text_printf(&names, "%s%s", names.length ? ", " : "", (*size)->name);
        text_printf(&options, " --dim %s=64", (*size)->name);
    }
    return cx_fail_at(cx, kernel->location, "`%s` needs a value for %s, such as%s", kernel->name, text_string(&names),
                      text_string(&options));
}

static Graph *graph_of_kernel(Context *cx, const SourceFile *file, const Proc *kernel, bool may_stay_symbolic,
                              Dimensions *dimensions)
{
    Substitution sizes = {0};
    NameList unbound = sizes_bind_dimensions(cx, kernel, dimensions, &sizes);
    if (!dimensions_all_used(cx, dimensions, file->source->path))
        return NULL;
    cx->blame = kernel->location;
    kernel = proc_bind_sizes(cx, kernel, &sizes);
    if (cx->failed || (unbound.count && !may_stay_symbolic && !refuse_unbound_sizes(cx, kernel)))
        return NULL;
    Layer *layer = cx_make(cx, Layer, .kernel = kernel, .location = kernel->location);
    Graph *graph = cx_make(cx, Graph, .name = kernel->name, .sizes = dimensions->open, .is_lone_kernel = true);
    vec_push(cx, &graph->layers, layer);
    for (int i = 0; i < kernel->params.count; i++) {
        Tensor *tensor = tensor_for_buffer(cx, kernel->params.items[i]->name, kernel->params.items[i]);
        if (!unbound.count)
            tensor_check(cx, tensor);
        vec_push(cx, i < kernel->input_count ? &layer->inputs : &layer->outputs, tensor);
        vec_push(cx, i < kernel->input_count ? &graph->inputs : &graph->outputs, tensor);
    }
    cx->blame = (Location){0};
    return cx->failed ? NULL : graph;
}

Graph *source_file_entry(Context *cx, const SourceFile *file, const ReadOptions *options, Dimensions *dimensions)
{
    const char *path = file->source->path, *entry = options->entry;
    NameList graph_names = {0}, names = source_file_kernel_names(cx, file);
    vec_each (graph, file->graphs) {
        vec_push(cx, &graph_names, graph->name);
        vec_push(cx, &names, graph->name);
    }
    NameList candidates = graph_names.count ? graph_names : names;
    if (!entry && candidates.count == 1)
        entry = candidates.items[0];
    if (entry && find_graph(file, entry))
        return graph_parse(find_graph(file, entry), file, dimensions);
    if (entry && source_file_kernel(file, entry))
        return graph_of_kernel(cx, file, source_file_kernel(file, entry), options->may_stay_symbolic, dimensions);
    if (entry)
        cx_fail(cx, "--entry %s: %s has no such kernel or graph%s", entry, path, text_suggest(cx, entry, names));
    else if (candidates.count)
        cx_fail(cx, "%s has several %s; choose one with --entry: %s", path, graph_names.count ? "graphs" : "kernels",
                text_join(cx, candidates, ", "));
    else
        cx_fail(cx, "%s has no kernel and no graph", path);
    return NULL;
}
