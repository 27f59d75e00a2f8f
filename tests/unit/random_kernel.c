#include "random_kernel.h"

#include "base/text.h"

enum { SYMBOLIC = 0, MOST_AXES = 6 };

/* Extents are constants, or SYMBOLIC for `N`. */
typedef struct Array {
    const char *name;
    int rank;
    int shape[3];
} Array;

typedef struct Axes {
    int count;
    const char *names[MOST_AXES];
    int extents[MOST_AXES];
} Axes;

typedef struct Author {
    Context *cx;
    Rng *rng;
    const char *type;
    bool is_float, is_symbolic;
    Vec(Array) arrays; /* all that can be read so far */
    Text body;
} Author;

static int roll(Author *author, int least, int most)
{
    return (int)rng_between(author->rng, least, most);
}

static bool one_in(Author *author, int odds)
{
    return roll(author, 1, odds) == 1;
}

static const char *extent_text(Author *author, int extent)
{
    return extent == SYMBOLIC ? "N" : cx_format(author->cx, "%d", extent);
}

static int random_extent(Author *author)
{
    static const int extents[] = {1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9};
    return author->is_symbolic && one_in(author, 3) ? SYMBOLIC : rng_pick(author->rng, extents);
}

static const char *declaration(Author *author, const Array *array)
{
    NameList shape = {0};
    for (int i = 0; i < array->rank; i++)
        vec_push(author->cx, &shape, extent_text(author, array->shape[i]));
    return cx_format(author->cx, "%s: %s[%s]", array->name, author->type, text_join(author->cx, shape, ", "));
}

static void add_axis(Axes *axes, const char *name, int extent)
{
    axes->names[axes->count] = name;
    axes->extents[axes->count++] = extent;
}

static const char *symbolic_subscript(Author *author, const char *name, int extent)
{
    if (extent != SYMBOLIC)
        return cx_format(author->cx, "min(%s, N - 1)", name);
    switch (roll(author, 0, 7)) {
    case 0: return cx_format(author->cx, "N - 1 - %s", name);
    case 1: return cx_format(author->cx, "max(%s - 1, 0)", name);
    default: return name;
    }
}

/* Stays within `size`, or else adds to `guards` what makes it so. */
static const char *random_subscript(Author *author, const Axes *axes, int axis, int size, NameList *guards)
{
    Context *cx = author->cx;
    const char *name = axes->names[axis];
    int extent = axes->extents[axis], other = roll(author, 0, axes->count - 1), kind = roll(author, 0, 15);
    if (size == SYMBOLIC)
        return symbolic_subscript(author, name, extent);
    if (extent == SYMBOLIC || kind == 0)
        return cx_format(cx, "(%s - %d) %% %d", name, roll(author, 0, 3), size);
    if (kind == 1)
        return cx_format(cx, "min((%s - 3) / 2 + 2, %d)", name, size - 1);
    if (kind == 2 && !author->is_float)
        return cx_format(cx, "order[%s %% 4]", name);
    if (kind == 3 || (extent > size && kind < 10)) {
        int shift = roll(author, 0, 2);
        vec_push(cx, guards, cx_format(cx, "%s >= %d and %s < %d", name, shift, name, size + shift));
        return cx_format(cx, "%s - %d", name, shift);
    }
    if (extent > size)
        return cx_format(cx, "%s / %d", name, (extent + size - 1) / size);
    if (kind == 4)
        return cx_format(cx, "%d - %s", size - 1, name);
    if (kind < 8 && 2 * extent - 1 <= size)
        return cx_format(cx, "2 * %s", name);
    if (kind < 12 && axes->extents[other] != SYMBOLIC && extent + axes->extents[other] - 1 <= size)
        return cx_format(cx, "%s + %s", name, axes->names[other]);
    return cx_format(cx, "%s + %d", name, roll(author, 0, size - extent));
}

static const char *read_of(Author *author, const Array *array, const Axes *axes)
{
    Context *cx = author->cx;
    NameList subscripts = {0}, guards = {0};
    for (int i = 0; i < array->rank; i++) {
        int axis = one_in(author, 3) ? roll(author, 0, axes->count - 1) : i % axes->count;
        vec_push(cx, &subscripts, random_subscript(author, axes, axis, array->shape[i], &guards));
    }
    const char *load = cx_format(cx, "%s[%s]", array->name, text_join(cx, subscripts, ", "));
    return guards.count ? cx_format(cx, "(if %s then %s else 1)", text_join(cx, guards, " and "), load) : load;
}

static const char *random_read(Author *author, const Axes *axes)
{
    int last = author->arrays.count - 1;
    return read_of(author, &author->arrays.items[one_in(author, 2) ? last : roll(author, 0, last)], axes);
}

static const char *random_value(Author *author, const Axes *axes)
{
    Context *cx = author->cx;
    const char *first = read_of(author, &vec_last(author->arrays), axes), *second = random_read(author, axes);
    switch (roll(author, 0, 5)) {
    case 0: return first;
    case 1: return cx_format(cx, "%s * 3 - %s(%s)", first, author->type, axes->names[0]);
    case 2: return cx_format(cx, "max(%s, %s)", first, second);
    case 3: return cx_format(cx, "%s * %s", first, random_read(author, axes));
    default: return cx_format(cx, "%s - %s", first, second);
    }
}

static const char *element(Author *author, const Array *array, const Axes *axes)
{
    NameList names = {(const char **)axes->names, array->rank, 0};
    return cx_format(author->cx, "%s[%s]", array->name, text_join(author->cx, names, ", "));
}

static void open_loops(Author *author, const Axes *axes, int begin, int end)
{
    for (int i = begin; i < end; i++)
        text_open(&author->body, "for %s < %s", axes->names[i], extent_text(author, axes->extents[i]));
}

static void close_loops(Author *author)
{
    while (author->body.depth > 1)
        text_close(&author->body);
}

static void write_definition(Author *author, const Array *array, Axes axes)
{
    text_line(&author->body, "%s = %s", element(author, array, &axes), random_value(author, &axes));
}

static void write_reduction(Author *author, const Array *array, Axes axes)
{
    static const char *const reducers[] = {"sum", "sum", "sum", "sum", "max", "min"};
    Context *cx = author->cx;
    Axes all = axes;
    NameList ranges = {0};
    bool may_be_empty = false;
    for (int i = 0, count = roll(author, 1, array->rank < 3 ? 2 : 1); i < count; i++) {
        bool is_triangular = one_in(author, 6);
        const char *name = i ? "l" : "k";
        add_axis(&all, name, is_triangular ? axes.extents[0] : i ? roll(author, 1, 3) : random_extent(author));
        const char *end =
            is_triangular ? cx_format(cx, "%s + 1", axes.names[0]) : extent_text(author, all.extents[all.count - 1]);
        bool starts_late = !is_triangular && one_in(author, 8);
        const char *begin = starts_late ? axes.names[axes.count - 1] : "0";
        may_be_empty |= starts_late;
        vec_push(cx, &ranges, cx_format(cx, "%s in %s..%s", name, begin, end));
    }
    /* The least of no floats is infinite, and would lead to NaN. */
    const char *reducer = author->is_float && may_be_empty ? "sum" : rng_pick(author->rng, reducers);
    const char *term = random_value(author, &all);
    const char *value = cx_format(cx, "%s[%s](%s)", reducer, text_join(cx, ranges, ", "), term);
    if (one_in(author, 2))
        value = cx_format(cx, "%s + %s", random_read(author, &axes), value);
    if (one_in(author, 3))
        value = cx_format(cx, "max(%s, 0)", value);
    text_line(&author->body, "%s = %s", element(author, array, &axes), value);
}

/* Updates in explicit loops, to the elements in turn or scattered. */
static void write_updates(Author *author, const Array *array, Axes axes)
{
    static const char *const updates[] = {"+=", "+=", "+=", "max=", "min="};
    write_definition(author, array, axes);
    const char *target = element(author, array, &axes);
    add_axis(&axes, "k", roll(author, 1, 4));
    open_loops(author, &axes, 0, axes.count);
    NameList subscripts = {0}, guards = {0};
    if (one_in(author, 2)) {
        for (int i = 0; i < array->rank; i++)
            vec_push(author->cx, &subscripts, random_subscript(author, &axes, i, array->shape[i], &guards));
        target = cx_format(author->cx, "%s[%s]", array->name, text_join(author->cx, subscripts, ", "));
    }
    if (guards.count)
        text_open(&author->body, "if %s", text_join(author->cx, guards, " and "));
    for (int i = one_in(author, 4) ? 0 : 1; i < 2; i++) {
        const char *update = rng_pick(author->rng, updates);
        text_line(&author->body, "%s %s %s", target, update, random_value(author, &axes));
    }
    close_loops(author);
}

/* Loops that start in their first iteration, and then add up or choose among terms, which are often equal. */
static void write_choice(Author *author, const Array *array, Axes axes)
{
    Context *cx = author->cx;
    static const char *const tests[] = {">", ">=", "<", "<=", "!="};
    Array best = *array;
    best.name = cx_format(cx, "%s_best", array->name);
    text_line(&author->body, "let %s", declaration(author, &best));
    const char *target = element(author, array, &axes), *kept = element(author, &best, &axes);
    const char *start = random_read(author, &axes), *label = cx_format(cx, "choice_%s", array->name);
    add_axis(&axes, "k", random_extent(author));
    open_loops(author, &axes, 0, axes.count);
    const char *term = cx_format(cx, "max(min(%s, 1), 0)", random_read(author, &axes));
    const char *wins = cx_format(cx, "%s %s %s", term, rng_pick(author->rng, tests), kept);
    const char *payload = one_in(author, 2) ? cx_format(cx, "%s(k)", author->type) : random_read(author, &axes);
    text_line(&author->body, "if k == 0 { %s_init: %s = -1; %s_init: %s = %s }", label, target, label, kept, start);
    if (one_in(author, 4))
        text_line(&author->body, "%s: %s += %s", label, target, term);
    else if (one_in(author, 2))
        text_line(&author->body, "if %s { %s: %s = %s; %s: %s = %s }", wins, label, target, payload, label, kept, term);
    else
        text_line(&author->body, "let wins = %s; %s: %s = if wins then %s else %s; %s: %s = if wins then %s else %s",
                  wins, label, target, payload, target, label, kept, term, kept);
    close_loops(author);
}

/* Each element is rewritten from others, in a rectangle or a triangle. */
static void write_recurrence(Author *author, const Array *array, Axes axes)
{
    write_definition(author, array, axes);
    int kind = axes.count > 1 && axes.extents[0] == axes.extents[1] ? roll(author, 0, 2) : 0;
    open_loops(author, &axes, 0, 1);
    if (kind == 1)
        text_open(&author->body, "for %s < %s + 1", axes.names[1], axes.names[0]);
    if (kind == 2)
        text_open(&author->body, "for %s in %s..%s", axes.names[1], axes.names[0],
                  extent_text(author, axes.extents[1]));
    open_loops(author, &axes, kind ? 2 : 1, axes.count);
    const char *own = read_of(author, array, &axes);
    text_line(&author->body, "again_%s: %s = %s - %s", array->name, element(author, array, &axes), own,
              random_read(author, &axes));
    close_loops(author);
}

/* Several statements in a loop, which share a buffer that is private to it, or is not. */
static void write_block(Author *author, const Array *array, Axes axes)
{
    Array row = {cx_format(author->cx, "%s_row", array->name), 1, {roll(author, 1, 4)}};
    Axes outer = axes;
    outer.count = roll(author, 1, axes.count);
    bool is_private = !one_in(author, 4);
    if (!is_private)
        text_line(&author->body, "let %s", declaration(author, &row));
    open_loops(author, &axes, 0, outer.count);
    if (is_private)
        text_line(&author->body, "let %s", declaration(author, &row));
    int depth = outer.count;
    add_axis(&outer, "r", row.shape[0]);
    text_line(&author->body, "%s[r] = %s", row.name, random_value(author, &outer));
    open_loops(author, &axes, depth, axes.count);
    const char *target = element(author, array, &axes), *kept = read_of(author, &row, &axes);
    if (!author->is_float && one_in(author, 3)) {
        const char *condition = one_in(author, 2) ? kept : cx_format(author->cx, "%s %% 2", axes.names[0]);
        text_line(&author->body, "if %s > 0 { %s = %s } else { other_%s: %s = 2 }", condition, target, kept,
                  array->name, target);
    } else {
        text_line(&author->body, "%s = %s + %s", target, kept, random_read(author, &axes));
    }
    close_loops(author);
}

/* What the instructions do, over the inputs that are made for them. */
static void write_for_instruction(Author *author, Array *array)
{
    const Array *left = &author->arrays.items[0], *right = &author->arrays.items[1];
    bool multiplies = one_in(author, 2);
    *array = (Array){array->name, 2, {left->shape[0], multiplies ? right->shape[1] : left->shape[1]}};
    if (multiplies)
        text_line(&author->body, "%s[i, j] = sum[k < %s](a[i, k] * b[k, j])", array->name,
                  extent_text(author, left->shape[1]));
    else
        text_line(&author->body, "%s[i, j] = a[i, j] + a[0, j]", array->name);
}

/* A function of the last array's elements: each alone, transposed, or with the next ones along a dimension. */
static void write_pointwise(Author *author, Array *array)
{
    Context *cx = author->cx;
    const Array source = vec_last(author->arrays);
    static const char *const names[] = {"h", "v", "c"};
    int along = roll(author, 0, source.rank - 1);
    int halo = source.shape[along] > 3 && one_in(author, 2) ? roll(author, 1, 2) : 0;
    array->shape[along] -= halo;
    Axes axes = {0};
    for (int i = 0; i < source.rank; i++)
        add_axis(&axes, names[i], array->shape[i]);
    const char *value = cx_format(cx, "%s * 3", element(author, &source, &axes));
    Axes shifted = axes;
    shifted.names[along] = cx_format(cx, "%s + %d", names[along], halo);
    if (halo) {
        value = cx_format(cx, "%s - %s", value, element(author, &source, &shifted));
    } else if (source.rank == 2 && one_in(author, 3)) {
        axes = (Axes){2, {names[1], names[0]}, {source.shape[1], source.shape[0]}};
        *array = (Array){array->name, 2, {source.shape[1], source.shape[0]}};
    }
    text_line(&author->body, "%s = max(%s, %s)", element(author, array, &axes), value,
              read_of(author, &author->arrays.items[0], &axes));
}

static int elements_of(const Array *array)
{
    int count = 1;
    for (int i = 0; i < array->rank; i++)
        count *= array->shape[i];
    return count;
}

/* The elements of the last array, which has constant sizes, in rows of another length. The last may be left out. */
static void write_reshape(Author *author, Array *array)
{
    Context *cx = author->cx;
    const Array source = vec_last(author->arrays);
    int count = elements_of(&source), width = roll(author, 1, count < 5 ? count : 5);
    *array = (Array){array->name, 2, {count / width < 9 ? count / width : 9, width}};
    NameList subscripts = {0};
    for (int i = 0; i < source.rank; i++) {
        count /= source.shape[i];
        vec_push(cx, &subscripts, cx_format(cx, "(h * %d + v) / %d %% %d", width, count, source.shape[i]));
    }
    text_line(&author->body, "%s[h, v] = %s[%s] - %s(v)", array->name, source.name, text_join(cx, subscripts, ", "),
              author->type);
}

static Array write_stage(Author *author, const char *name)
{
    typedef void Writer(Author *, const Array *, Axes);
    static Writer *const writers[] = {write_definition, write_definition, write_definition, write_reduction,
                                      write_reduction,  write_reduction,  write_updates,    write_recurrence,
                                      write_block,      write_choice};
    static const char *const indices[2][3] = {{"i", "j", "c"}, {"h", "v", "i"}};
    Array array = vec_last(author->arrays);
    array.name = name;
    if (one_in(author, 7)) {
        write_for_instruction(author, &array);
        return array;
    }
    if (author->arrays.count > 2 && one_in(author, 3)) {
        write_pointwise(author, &array);
        return array;
    }
    if (author->arrays.count > 2 && elements_of(&array) != SYMBOLIC && one_in(author, 7)) {
        write_reshape(author, &array);
        return array;
    }
    int kept_rank = array.rank, naming = roll(author, 0, 1);
    array.rank = one_in(author, 3) ? roll(author, 1, 3) : array.rank;
    Axes axes = {0};
    for (int i = 0; i < array.rank; i++) {
        if (i >= kept_rank || one_in(author, 5))
            array.shape[i] = i == 2 ? roll(author, 1, 4) : random_extent(author);
        else if (array.shape[i] > 3 && one_in(author, 2))
            array.shape[i] -= 2;
        if (i == 1 && one_in(author, 4))
            array.shape[1] = array.shape[0];
        add_axis(&axes, indices[naming][i], array.shape[i]);
    }
    rng_pick(author->rng, writers)(author, &array, axes);
    return array;
}

static void write_instructions(Text *text, const char *type, const char *c_type)
{
    text_line(text, "instr add4(out: %s[4], p: %s[4], q: %s[4]) { does { for n < 4 { out[n] = p[n] + q[n] } }", type,
              type, type);
    text_line(text, "  emit \"for (int n_ = 0; n_ < 4; n_++) ({out})[n_] = (%s)({p})[n_] + (%s)({q})[n_];\" }", c_type,
              c_type);
    text_line(text, "instr axpy2(out: %s[2], p: %s, q: %s[2]) { does { for n < 2 { out[n] += p * q[n] } }", type, type,
              type);
    text_line(text, "  emit \"for (int n_ = 0; n_ < 2; n_++) ({out})[n_] += (%s)({p}) * (%s)({q})[n_];\" }", c_type,
              c_type);
}

const char *random_kernel(Context *cx, Rng *rng)
{
    Author author = {.cx = cx, .rng = rng, .body = {.cx = cx, .depth = 1}};
    author.is_float = one_in(&author, 4);
    author.is_symbolic = one_in(&author, 8);
    author.type = author.is_float ? "f32" : "i32";
    int rows = author.is_symbolic ? SYMBOLIC : random_extent(&author), middle = random_extent(&author);
    vec_push(cx, &author.arrays, (Array){"a", 2, {rows, middle}});
    vec_push(cx, &author.arrays, (Array){"b", 2, {middle, random_extent(&author)}});
    NameList outputs = {0};
    Text locals = {.cx = cx, .depth = 1};
    for (int i = 0, count = roll(&author, 1, 3); i < count; i++) {
        Array array = write_stage(&author, i + 1 == count ? "y" : i ? "u" : "t");
        vec_push(cx, &author.arrays, array);
        if (i + 1 == count || one_in(&author, 6))
            vec_push(cx, &outputs, declaration(&author, &array));
        else
            text_line(&locals, "let %s", declaration(&author, &array));
    }
    Text text = {.cx = cx};
    write_instructions(&text, author.type, author.is_float ? "float" : "uint32_t");
    text_printf(&text, "kernel random(%s, %s, order: i8[4]) -> (%s) {\n%s%s}\n",
                declaration(&author, &author.arrays.items[0]), declaration(&author, &author.arrays.items[1]),
                text_join(cx, outputs, ", "), text_string(&locals), text_string(&author.body));
    return text_string(&text);
}

const Proc *random_with_sizes(Context *cx, const Proc *proc)
{
    Substitution sizes = {0};
    vec_each (size, proc->sizes)
        substitution_add(cx, &sizes, *size, expr_index(cx, RANDOM_SYMBOLIC_SIZE));
    return sizes.from.count ? proc_bind_sizes(cx, proc, &sizes) : proc;
}
