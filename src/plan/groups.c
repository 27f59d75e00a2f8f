/* A grouped convolution reads its data at `o / 8 * 8 + c`. Splitting `o` there makes each group a product of its own.
 * Groups that are narrower than a vector share one, if the target can permute lanes. */
#include "plan/planner.h"

#include "schedule/matching/product.h"

/* A dot product of integers takes neighbouring terms from one place for all its lanes. */
static bool suits_dot_product(const Nest *nest)
{
    bool has_run = false;
    vec_each (axis, nest->axes)
        for (int i = 1; i <= nest->term_loads && axis->reduces && axis->extent > 1; i++)
            has_run |= axis->strides[i] == 1;
    return has_run && !type_is_float(nest->term->type);
}

bool rule_groups(Planner *planner, const Nest *nest)
{
    for (int i = 0; nest->term && i < nest->axes.count; i++) {
        Axis axis = nest->axes.items[i];
        int64_t width = axis.reduces ? 0 : expr_divisor_of(nest->term, axis.var);
        if (width < 2 || width >= axis.extent)
            continue;
        int64_t lanes = plan_lanes(planner, nest->term->type);
        bool shares = type_bytes(nest->term->type) == 4 && !suits_dot_product(nest) && lanes % width == 0 &&
                      plan_can_permute(planner);
        plan_split(planner, &axis, shares ? lanes : width, "groups", "within");
        return true;
    }
    return false;
}
