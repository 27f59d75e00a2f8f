/* The sizes that --dim gives, as a file that is being read asks for them. */
#ifndef TENON_IMPORT_DIMENSIONS_H
#define TENON_IMPORT_DIMENSIONS_H

#include "import/frontend.h"
#include "syntax/lexer.h"

typedef struct Dimensions {
    DimensionList given;
    NameList asked;
    GraphSizeList open;
    ExprList limits; /* min(a sum of sizes, a number), where the sum has been assumed to be the lesser */
} Dimensions;

/* `size NAME ["name for callers"] in LEAST..MOST [= size]` stands for a --dim that is not given. */
typedef struct SizeDeclaration {
    Dimension dimension;
    bool is_tied;
    Lexer tie; /* after the "=" */
} SizeDeclaration;
typedef Vec(SizeDeclaration) SizeDeclarationList;

SizeDeclaration size_declaration_parse(Lexer *lexer);
const char *size_declarations_text(Context *cx, const Graph *graph); /* whole lines */

bool dimensions_begin(Context *cx, DimensionList given, SizeDeclarationList declared, Dimensions *dimensions);
int64_t dimension_size(Context *cx, Dimensions *dimensions, const char *name); /* -1 if it was not given */
bool dimensions_all_used(Context *cx, const Dimensions *dimensions, const char *path);
void dimensions_lend(Dimensions *dimensions, Lexer *lexer); /* so that it reads sizes */

/* If reading failed on two open sizes that differ, lets one of them follow from the others, and returns true: the model
 * must then be read afresh. Exporters give the length of a mask a name of its own, though it is the sum of two.
 * Or the two may differ only where a slice is cut short by the end of a table. That is then assumed not to happen, and
 * `dimensions_keep_limits` checks at the end that some range rules it out. */
bool dimensions_tie(Context *cx, Dimensions *dimensions);
bool dimensions_keep_limits(Context *cx, const Dimensions *dimensions, const char *path);

#endif
