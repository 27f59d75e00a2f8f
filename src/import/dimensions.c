#include "import/dimensions.h"

#include "base/text.h"
#include "ir/linear.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_OPEN_SIZES = 64 };

static bool is_called(const Dimension *dimension, const char *name)
{
    return !strcmp(dimension->name, name) || (dimension->spelling && !strcmp(dimension->spelling, name));
}

static bool any_size(const Lexer *lexer, const char *name, int64_t *size)
{
    (void)lexer, (void)name;
    *size = 1;
    return true;
}

SizeDeclaration size_declaration_parse(Lexer *lexer)
{
    SizeDeclaration declaration = {.dimension.is_open = true};
    Dimension *dimension = &declaration.dimension;
    lexer_expect(lexer, "size");
    dimension->name = dimension->spelling = lexer_expect_name(lexer, "the size's name");
    if (lexer->token.kind == TOKEN_STRING)
        dimension->name = lexer_next(lexer).text;
    lexer_expect(lexer, "in");
    dimension->least = lexer_expect_int(lexer, "the least value");
    lexer_expect(lexer, "..");
    dimension->size = lexer_expect_int(lexer, "the largest value");
    declaration.is_tied = lexer_accept(lexer, "=");
    declaration.tie = *lexer;
    lexer->find_size = any_size;
    if (declaration.is_tied)
        parse_size(lexer);
    lexer->find_size = NULL;
    return declaration;
}

const char *size_declarations_text(Context *cx, const Graph *graph)
{
    Text text = {.cx = cx};
    vec_each (size, graph->sizes) {
        text_printf(&text, "size %s", size->var->name);
        if (strcmp(size->name, size->var->name) != 0)
            text_printf(&text, " %s", print_string(cx, size->name));
        text_printf(&text, " in %" PRId64 "..%" PRId64, size->range.min, size->range.max);
        text_printf(&text, graph_size_is_tied(cx, size) ? " = %s\n" : "%.0s\n", print_size(cx, size->size));
    }
    return text_string(&text);
}

static bool check_given(Context *cx, DimensionList given)
{
    int open_count = 0;
    vec_each (dimension, given) {
        int64_t most = dimension->size;
        if (dimension->is_open && (dimension->least < 0 || dimension->least > most || most > INT32_MAX || !most))
            return cx_fail(cx,
                           "--dim %s=%" PRId64 "..%" PRId64
                           ": a range must rise from 0 or more, to 1 or more and at most 2^31 - 1",
                           dimension->name, dimension->least, most);
        if (most < 0 || most > MAX_BUFFER_BYTES)
            return cx_fail(cx, "--dim %s=%" PRId64 ": a size must be from 0 to 2^40", dimension->name, most);
        for (const Dimension *earlier = given.items; earlier < dimension; earlier++)
            if (is_called(earlier, dimension->name))
                return cx_fail(cx, "--dim %s is given twice", dimension->name);
        if ((open_count += dimension->is_open) > MOST_OPEN_SIZES)
            return cx_fail(cx, "at most %d sizes may be open", MOST_OPEN_SIZES);
    }
    return true;
}

/* A name of one or two letters gets a capital, so that it is none of an operator's loops or buffers. Either
 * name finds a size in a printed stage, so the spelling must be no other size's name. */
static const char *spelling_of(Context *cx, DimensionList all, const Dimension *dimension)
{
    if (dimension->spelling)
        return dimension->spelling;
    char *name = cx_format(cx, "%s", lexer_valid_name(cx, dimension->name));
    if (strlen(name) <= 2 && *name >= 'a' && *name <= 'z')
        *name = (char)(*name - 'a' + 'A');
    vec_each (other, all)
        if (other != dimension && is_called(other, name))
            return cx_format(cx, "%s_size", name);
    return name;
}

static void tie(Context *cx, Dimensions *dimensions, GraphSize *size, const Expr *value)
{
    size_assume(cx, value, size->range);
    vec_each (other, dimensions->open)
        other->size =
            size_of_expr(cx, expr_replace(cx, size_expanded(cx, size_expr(cx, other->size)), size->var, value));
}

static void read_tie(Context *cx, Dimensions *dimensions, const SizeDeclaration *declaration)
{
    Lexer lexer = declaration->tie;
    dimensions_lend(dimensions, &lexer);
    const Expr *value = size_expr(cx, parse_size(&lexer));
    vec_each (size, dimensions->open) {
        if (strcmp(size->name, declaration->dimension.name) != 0)
            continue;
        if (expr_contains(size_expanded(cx, value), size->var))
            cx_fail_at(cx, declaration->tie.token.location, "`%s` cannot follow from itself", size->name);
        else
            tie(cx, dimensions, size, value);
    }
}

bool dimensions_begin(Context *cx, DimensionList given, SizeDeclarationList declared, Dimensions *dimensions)
{
    *dimensions = (Dimensions){0};
    if (!check_given(cx, given))
        return false;
    Map replaced = {0};
    vec_each (declaration, declared) {
        Dimension dimension = declaration->dimension;
        vec_each (own, given)
            if (is_called(&declaration->dimension, own->name)) {
                dimension = (Dimension){dimension.name, own->size, own->is_open, own->least, dimension.spelling};
                map_put(cx, &replaced, own, own);
            }
        vec_push(cx, &dimensions->given, dimension);
        vec_push(cx, &dimensions->asked, dimension.name);
    }
    vec_each (own, given)
        if (!map_get(&replaced, own))
            vec_push(cx, &dimensions->given, *own);
    Map *names = cx_new(cx, Map);
    for (int i = 0; check_given(cx, dimensions->given) && i < dimensions->given.count; i++) {
        const Dimension *dimension = &dimensions->given.items[i];
        Range range = {dimension->least, dimension->size};
        const Expr *var =
            dimension->is_open ? size_variable(cx, spelling_of(cx, dimensions->given, dimension), range, names) : NULL;
        if (var)
            vec_push(cx, &dimensions->open, (GraphSize){dimension->name, range, var, size_of_expr(cx, var)});
    }
    vec_each (declaration, declared)
        if (declaration->is_tied && !cx->failed)
            read_tie(cx, dimensions, declaration);
    return !cx->failed;
}

static int64_t find_size(Context *cx, Dimensions *dimensions, const char *name)
{
    vec_each (dimension, dimensions->given) {
        if (!is_called(dimension, name))
            continue;
        names_add(cx, &dimensions->asked, dimension->name);
        vec_each (size, dimensions->open)
            if (!strcmp(size->name, dimension->name))
                return size->size;
        return dimension->size;
    }
    return -1;
}

int64_t dimension_size(Context *cx, Dimensions *dimensions, const char *name)
{
    if (names_find(dimensions->asked, name) < 0)
        vec_push(cx, &dimensions->asked, name);
    return find_size(cx, dimensions, name);
}

static bool find_for_lexer(const Lexer *lexer, const char *name, int64_t *size)
{
    *size = find_size(lexer->cx, lexer->sizes, name);
    return *size >= 0;
}

void dimensions_lend(Dimensions *dimensions, Lexer *lexer)
{
    lexer->find_size = find_for_lexer;
    lexer->sizes = dimensions;
}

bool dimensions_all_used(Context *cx, const Dimensions *dimensions, const char *path)
{
    vec_each (dimension, dimensions->given)
        if (names_find(dimensions->asked, dimension->name) < 0)
            return cx_fail(cx, "--dim %s: %s has no size `%s` to bind%s", dimension->name, path, dimension->name,
                           text_suggest(cx, dimension->name, dimensions->asked));
    return true;
}

/* What `size` must be for `difference` to be 0, if that is a sum of other sizes and can lie in its range; else NULL. */
static const Expr *solve_for(Context *cx, Linear difference, const GraphSize *size)
{
    int64_t times = linear_coefficient(difference, size->var);
    if (times != 1 && times != -1)
        return NULL;
    Linear value = linear_add(cx, linear_of(cx, size->var), difference, -times);
    vec_each (term, value.terms)
        if (term->coefficient < 0 || expr_contains(size_expanded(cx, term->atom), size->var))
            return NULL;
    Range range = range_of(cx, size_scope(cx), linear_expr(cx, value));
    return value.terms.count && range.max >= size->range.min && range.min <= size->range.max ? linear_expr(cx, value)
                                                                                             : NULL;
}

/* A `min` of a size and a number, or else of two sizes. */
static const Expr *find_limit(const Expr *expr, bool of_number)
{
    const Expr *found = NULL;
    for (int i = 0; i < expr->count && !found; i++)
        found = find_limit(expr->args[i], of_number);
    return !found && expr_is_op(expr, OP_MIN) && (expr->args[1]->kind == EXPR_CONST) == of_number ? expr : found;
}

static bool assume_limit(Context *cx, Dimensions *dimensions, const Expr *limit)
{
    if (!limit || exprs_find(dimensions->limits, limit) >= 0 || dimensions->limits.count == MOST_OPEN_SIZES)
        return false;
    vec_push(cx, &dimensions->limits, limit);
    size_assume(cx, limit->args[0], range_of(cx, size_scope(cx), limit));
    vec_each (size, dimensions->open)
        size->size = size_of_expr(cx, size_expr(cx, size->size));
    return !cx->failed;
}

bool dimensions_keep_limits(Context *cx, const Dimensions *dimensions, const char *path)
{
    vec_each (limit, dimensions->limits) {
        int64_t sum = size_of_expr(cx, (*limit)->args[0]), most = (*limit)->args[1]->value.integer;
        bool is_kept = false;
        vec_each (size, dimensions->open)
            is_kept |= size->size == sum && size->range.max <= most;
        if (!is_kept)
            return cx_fail(cx, "in %s, %s may be at most %" PRId64 "; give --dim narrower ranges", path,
                           print_expr(cx, size_expanded(cx, (*limit)->args[0])), most);
    }
    return true;
}

static bool make_zero(Context *cx, Dimensions *dimensions, const Expr *difference)
{
    for (int i = dimensions->open.count - 1; i >= 0 && !cx->failed; i--) {
        const Expr *value = solve_for(cx, linear_of(cx, difference), &dimensions->open.items[i]);
        if (value) {
            tie(cx, dimensions, &dimensions->open.items[i], value);
            return !cx->failed;
        }
    }
    return false;
}

/* A mask that is sliced to the length of the keys has the lesser of the two lengths. */
bool dimensions_tie(Context *cx, Dimensions *dimensions)
{
    const Expr *difference = size_take_mismatch(cx), *lesser = difference ? find_limit(difference, false) : NULL;
    return difference &&
           (make_zero(cx, dimensions, difference) || assume_limit(cx, dimensions, find_limit(difference, true)) ||
            (lesser && make_zero(cx, dimensions, expr_sub(cx, lesser->args[0], lesser->args[1]))));
}
