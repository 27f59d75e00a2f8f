/* Each access's address is bounded by two parallel planes over the counters of the serial loops around it:
 *
 *     for h < 48 { vector for c < 16 { y[h, c] = x[2 * h, c] } }       y: 16 h + [0, 16)      x: 32 h + [0, 16)
 *
 * The lead is the most by which a write's address can exceed that of a later access. "Later" means that the counters
 * agree down to some loop and then are greater, which is a product of triangles and squares: the maximum is at a
 * corner.
 *
 * All that is not known widens the planes. Guards are taken to hold. A vector loop, a parallel loop and a call have no
 * order within them, so they count as one moment at which every access happens both before and after every other. */
#include "memory/overlap.h"

#include "base/map.h"
#include "ir/linear.h"
#include "ir/range.h"
#include "ir/walk.h"

#include <math.h>

enum { MOST_LEVELS = 16 };

/* Below this, the rounding of doubles stays far within ROUNDING_MARGIN. */
#define LARGEST_MAGNITUDE 0x1p34
#define ROUNDING_MARGIN 0x1p-8

/* Slopes are fractions where a subscript divides. */
typedef struct Band {
    double slopes[MOST_LEVELS];
    double least, most;
} Band;

/* The serial loops around a statement, outermost first. A loop's counter runs from 0 to at most `last`. */
typedef struct Levels {
    int count;
    const Stmt *loops[MOST_LEVELS];
    double last[MOST_LEVELS];
} Levels;

/* Accesses to one buffer, in one loop, that move together. */
typedef struct Sweep {
    const Buffer *buffer;
    bool writes;
    const Levels *levels;
    Band bytes;
    int first_moment, last_moment;
} Sweep;

struct Sweeps {
    BufferList in_flight; /* an accelerator reaches these at times of its own */
    Vec(Sweep) all;
};

typedef struct Survey {
    Context *cx;
    BufferList buffers;
    Sweeps *sweeps;
    Map bands; /* loop variable -> Band */
    int moment;
} Survey;

typedef struct Site {
    const Scope *scope;
    const Levels *levels;
    bool is_unordered;
} Site;

static Band band_of(const Survey *survey, Site site, Linear sum);

static Band band_of_range(Range range)
{
    return (Band){.least = (double)range.min, .most = (double)range.max};
}

static void band_add(Band *sum, const Band *part, double times)
{
    for (int level = 0; level < MOST_LEVELS; level++)
        sum->slopes[level] += times * part->slopes[level];
    sum->least += times * (times > 0 ? part->least : part->most);
    sum->most += times * (times > 0 ? part->most : part->least);
}

static bool is_precise(const Band *band, const Levels *levels)
{
    double magnitude = fmax(fabs(band->least), fabs(band->most));
    for (int level = 0; level < levels->count; level++)
        magnitude += fabs(band->slopes[level]) * levels->last[level];
    return magnitude < LARGEST_MAGNITUDE;
}

static Band band_of_atom(const Survey *survey, Site site, const Expr *atom)
{
    Context *cx = survey->cx;
    const Band *known = map_get(&survey->bands, atom);
    int64_t divisor;
    if (known)
        return *known;
    if (expr_divides_by_constant(atom, OP_DIV, &divisor)) {
        Band dividend = band_of(survey, site, linear_of(cx, atom->args[0])), quotient = {0};
        dividend.least -= (double)(divisor - 1);
        band_add(&quotient, &dividend, 1 / (double)divisor);
        return quotient;
    }
    if (!expr_is_op(atom, OP_MIN) && !expr_is_op(atom, OP_MAX))
        return band_of_range(range_of(cx, site.scope, atom));

    /* It follows the operand from which it can stray less. */
    Range gap = range_of(cx, site.scope, expr_sub(cx, atom->args[1], atom->args[0]));
    double below = fmax(0, -(double)gap.min), above = fmax(0, (double)gap.max);
    bool is_min = atom->op == OP_MIN;
    Band band = band_of(survey, site, linear_of(cx, atom->args[is_min ? above < below : below < above]));
    band.least -= is_min ? fmin(below, above) : 0;
    band.most += is_min ? 0 : fmin(below, above);
    return band;
}

/* a % m is a - m * (a / m), whose quotient often cancels another: that is how a fused loop's subscripts come out even.
 */
static Linear without_remainders(Context *cx, Linear sum)
{
    Linear result = sum;
    int64_t divisor;
    vec_each (term, sum.terms) {
        if (!expr_divides_by_constant(term->atom, OP_MOD, &divisor) || divisor > INT32_MAX ||
            term->coefficient != (int32_t)term->coefficient)
            continue;
        const Expr *multiple = expr_with(cx, OP_MUL, expr_op(cx, OP_DIV, term->atom->args), divisor);
        const Expr *zero = expr_sub(cx, expr_sub(cx, term->atom->args[0], multiple), term->atom);
        result = linear_add(cx, result, linear_of(cx, zero), term->coefficient);
    }
    return result;
}

static Band band_of(const Survey *survey, Site site, Linear sum)
{
    sum = without_remainders(survey->cx, sum);
    Band band = band_of_range((Range){sum.constant, sum.constant});
    bool precise = is_precise(&band, site.levels);
    vec_each (term, sum.terms) {
        Band part = band_of_atom(survey, site, term->atom);
        band_add(&band, &part, (double)term->coefficient);
        precise &= is_precise(&part, site.levels) && is_precise(&band, site.levels);
    }
    return precise ? band : band_of_range((Range){INT64_MIN, INT64_MAX});
}

static Band bytes_of(const Survey *survey, Site site, const Expr *element)
{
    Band position = band_of(survey, site, linear_of(survey->cx, expr_flat_position(survey->cx, element))), bytes = {0};
    if (!is_precise(&position, site.levels))
        position = band_of_range((Range){0, buffer_elements(element->buffer) - 1});
    band_add(&bytes, &position, type_bytes(element->type));
    bytes.most += type_bytes(element->type);
    return bytes;
}

static bool are_parallel(const Band *a, const Band *b)
{
    for (int level = 0; level < MOST_LEVELS; level++)
        if (a->slopes[level] != b->slopes[level])
            return false;
    return true;
}

/* Joining like accesses keeps the list short however far a kernel is unrolled. */
static void note_access(Survey *survey, Site site, const Expr *element, bool writes)
{
    if (buffers_find(survey->buffers, element->buffer) < 0)
        return;
    Sweep sweep = {element->buffer, writes,        site.levels, bytes_of(survey, site, element),
                   survey->moment,  survey->moment};
    for (int i = survey->sweeps->all.count - 1; i >= 0 && survey->sweeps->all.items[i].levels == site.levels; i--) {
        Sweep *like = &survey->sweeps->all.items[i];
        if (like->buffer == sweep.buffer && like->writes == writes && are_parallel(&like->bytes, &sweep.bytes)) {
            like->bytes.least = fmin(like->bytes.least, sweep.bytes.least);
            like->bytes.most = fmax(like->bytes.most, sweep.bytes.most);
            like->last_moment = survey->moment;
            return;
        }
    }
    vec_push(survey->cx, &survey->sweeps->all, sweep);
}

static void note_reads(Survey *survey, Site site, const Expr *expr)
{
    if (expr->kind == EXPR_LOAD)
        note_access(survey, site, expr, false);
    for (int i = 0; i < expr->count; i++)
        note_reads(survey, site, expr->args[i]);
}

static Site enter_loop(Survey *survey, Site site, const Stmt *loop)
{
    Context *cx = survey->cx;
    Band *var = cx_new(cx, Band);
    *var = band_of(survey, site, linear_of(cx, loop->loop.begin));
    double last = fmax(0, (double)range_of(cx, site.scope, loop_extent(cx, loop)).max - 1);
    site.is_unordered |= loop->loop.kind == LOOP_VECTOR || loop->loop.kind == LOOP_PARALLEL || loop->loop.instr ||
                         site.levels->count == MOST_LEVELS || last >= LARGEST_MAGNITUDE;
    if (site.is_unordered) {
        var->most += last;
    } else {
        Levels *levels = cx_copy(cx, site.levels, sizeof *levels);
        var->slopes[levels->count] = 1;
        levels->loops[levels->count] = loop;
        levels->last[levels->count++] = last;
        site.levels = levels;
    }
    map_put(cx, &survey->bands, loop->loop.var, var);
    return site;
}

static void survey_stmt(Survey *survey, Site site, const Stmt *stmt)
{
    Context *cx = survey->cx;
    survey->moment += !site.is_unordered;
    if (stmt->kind == STMT_CALL) {
        if (stmt->call.instr->queue)
            stmt_collect_buffers(cx, stmt, &survey->sweeps->in_flight);
        site.is_unordered = true;
        survey_stmt(survey, site, call_meaning(cx, stmt));
    } else if (stmt->kind == STMT_STORE) {
        for (int i = 0; i < stmt->store.target->count; i++)
            note_reads(survey, site, stmt->store.target->args[i]);
        note_reads(survey, site, stmt->store.value);
        survey->moment += !site.is_unordered;
        note_access(survey, site, stmt->store.target, true);
    } else {
        for (int i = 0; i < stmt_expr_count(stmt); i++)
            note_reads(survey, site, stmt_expr(stmt, i));
        Site inside = stmt->kind == STMT_FOR ? enter_loop(survey, site, stmt) : site;
        for (int i = 0; i < stmt_child_count(stmt) && !cx->failed; i++) {
            inside.scope = scope_enter_child(cx, site.scope, stmt, i);
            survey_stmt(survey, inside, stmt_child(stmt, i));
        }
    }
}

const Sweeps *sweeps_of(Context *cx, const Proc *lowered, BufferList buffers)
{
    Survey survey = {.cx = cx, .buffers = buffers, .sweeps = cx_new(cx, Sweeps)};
    survey_stmt(&survey, (Site){.levels = cx_new(cx, Levels)}, lowered->body);
    return survey.sweeps;
}

/* The most that the loops from `first` inwards can add to the address, times `sign`. */
static double reach(const Sweep *sweep, int first, double sign)
{
    double total = 0;
    for (int level = first; level < sweep->levels->count; level++)
        total += fmax(0, sign * sweep->bytes.slopes[level]) * sweep->levels->last[level];
    return total;
}

/* -INFINITY if the access never comes after the write. */
static double lead_over(const Sweep *write, const Sweep *access)
{
    const Levels *levels = write->levels;
    double lead = -INFINITY, agreeing = write->bytes.most - access->bytes.least;
    int level = 0;
    for (; level < levels->count && levels->loops[level] == access->levels->loops[level]; level++) {
        double up = write->bytes.slopes[level], down = access->bytes.slopes[level], last = levels->last[level];
        double corner = fmax(fmax(-down, -down * last), up * (last - 1) - down * last);
        if (last > 0)
            lead = fmax(lead, agreeing + corner + reach(write, level + 1, 1) + reach(access, level + 1, -1));
        agreeing += fmax(0, up - down) * last;
    }
    if (write->first_moment <= access->last_moment)
        lead = fmax(lead, agreeing + reach(write, level, 1) + reach(access, level, -1));
    return lead;
}

/* With every address negated, a trail is a lead. */
static Sweep mirrored(const Sweep *sweep)
{
    Sweep mirror = *sweep;
    mirror.bytes = (Band){0};
    band_add(&mirror.bytes, &sweep->bytes, -1);
    return mirror;
}

static int64_t whole_bytes(double distance, const Buffer *at_most)
{
    return isinf(distance) ? CLEARANCE_ANY
                           : (int64_t)fmin(floor(distance + ROUNDING_MARGIN), (double)buffer_bytes(at_most));
}

Clearance sweeps_clearance(const Sweeps *sweeps, const Buffer *old, const Buffer *fresh)
{
    if (buffers_find(sweeps->in_flight, old) >= 0 || buffers_find(sweeps->in_flight, fresh) >= 0)
        return (Clearance){buffer_bytes(fresh), buffer_bytes(old)};
    double lead = -INFINITY, trail = -INFINITY;
    vec_each (write, sweeps->all) {
        if (write->buffer != fresh || !write->writes)
            continue;
        vec_each (access, sweeps->all) {
            if (access->buffer != old)
                continue;
            Sweep mirrors[] = {mirrored(write), mirrored(access)};
            lead = fmax(lead, lead_over(write, access));
            trail = fmax(trail, lead_over(&mirrors[0], &mirrors[1]));
        }
    }
    return (Clearance){whole_bytes(lead, fresh), whole_bytes(trail, old)};
}
