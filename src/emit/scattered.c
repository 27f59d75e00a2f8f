/* A read whose lanes are not neighbours, but lie at fixed distances within a few vectors' reach: every other element,
 * one element for each group of lanes, or the planes of an image. Those vectors are loaded whole, and permuted. */
#include "emit/emitter.h"

#include "ir/linear.h"
#include "ir/simplify.h"

static bool find_offsets(Emitter *emitter, const Expr *position, Scattering *scattering, int64_t *offsets)
{
    Context *cx = emitter->cx;
    const Lanes *lanes = emitter->lanes;
    for (int lane = 0; lane < lanes->count; lane++) {
        const Expr *own =
            simplify_expr(cx, emitter->scope, expr_replace(cx, position, lanes->var, expr_index(cx, lane)));
        if (lane == 0)
            scattering->origin = own;
        if (!expr_get_int(linear_expr(cx, linear_of(cx, expr_sub(cx, own, scattering->origin))), &offsets[lane]))
            return false;
    }
    return true;
}

bool emit_find_scattering(Emitter *emitter, const Expr *load, Scattering *scattering)
{
    const Lanes *lanes = emitter->lanes;
    const Expr *position = emit_position(emitter, load);
    int64_t offsets[MOST_LANES] = {0};
    *scattering = (Scattering){0};
    if (load->type == TYPE_BOOL || lanes->count > MOST_LANES || expr_find(position, EXPR_LOAD) ||
        emitter_variable_lanes(emitter, load->buffer) || !find_offsets(emitter, position, scattering, offsets))
        return false;
    for (int64_t done = INT64_MIN;;) { /* from the lowest address up */
        int64_t start = INT64_MAX, length = 0;
        for (int lane = 0; lane < lanes->count; lane++)
            if (offsets[lane] >= done && offsets[lane] < start)
                start = offsets[lane];
        if (start == INT64_MAX)
            return true;
        if (scattering->run_count == int64_min(MOST_SCATTERED_RUNS, lanes->count / 2))
            return false;
        done = start + lanes->width;
        for (int lane = 0; lane < lanes->count; lane++) {
            if (offsets[lane] < start || offsets[lane] >= done)
                continue;
            scattering->run_of_lane[lane] = scattering->run_count;
            scattering->place_of_lane[lane] = (int)(offsets[lane] - start);
            length = int64_max(length, offsets[lane] - start + 1);
        }
        scattering->runs[scattering->run_count++] = (ScatteredRun){start, length};
    }
}
