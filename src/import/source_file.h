/* A whole `.tn` file, as its parts. */
#ifndef TENON_IMPORT_SOURCE_FILE_H
#define TENON_IMPORT_SOURCE_FILE_H

#include "import/importer.h"
#include "syntax/lexer.h"

/* `schedule PATTERN { steps }` or `replace PATTERN with kernel` */
typedef struct Override {
    const char *pattern;
    Location location;
    CommandList steps;
    const char *kernel;
} Override;
typedef Vec(Override) OverrideList;

/* A graph may call kernels that come after it, so it is read last. */
typedef struct GraphText {
    const char *name;
    Lexer lexer; /* at its parameters */
} GraphText;

typedef struct SourceFile {
    const Source *source;
    bool is_overlay;
    Vec(const Proc *) kernels;
    Map kernels_by_name;
    Vec(GraphText) graphs;
    SizeDeclarationList sizes;
    InstrList instrs;
    OverrideList schedules, replacements;
} SourceFile;

bool source_file_parse(Context *cx, SourceFile *file, InstrList outer_instrs);
bool source_file_starts_here(Lexer *lexer);                               /* the next word can begin a `.tn` file */
const Proc *source_file_kernel(const SourceFile *file, const char *name); /* NULL if absent */
void source_file_add_kernel(Context *cx, SourceFile *file, const Proc *kernel);
NameList source_file_kernel_names(Context *cx, const SourceFile *file);

/* Both return NULL after an error. */
Graph *source_file_entry(Context *cx, const SourceFile *file, const ReadOptions *options, Dimensions *dimensions);
Graph *graph_parse(const GraphText *text, const SourceFile *file, Dimensions *dimensions);

/* Binds, from --dim, those of the kernel's sizes that `sizes` lacks. Returns the names of any that are left. */
NameList sizes_bind_dimensions(Context *cx, const Proc *kernel, Dimensions *dimensions, Substitution *sizes);

bool overrides_apply(Context *cx, Graph *graph, const SourceFile *file);

#endif
