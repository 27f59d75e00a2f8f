#include "graph/part.h"

#include <string.h>

const Part *tensor_part(Tensor *tensor)
{
    return tensor_storage(tensor)->part;
}

Tensor *tensor_home(Tensor *tensor)
{
    return tensor_part(tensor) ? tensor_part(tensor)->whole : tensor_storage(tensor);
}

bool part_is_contiguous(const Part *part)
{
    return part->rank == 1 && part->stride_elems[0] == 1;
}

/* Each of the part's loops must be a whole number of the parameter's axes. */
static bool find_strides(Context *cx, const Buffer *param, const Part *part, const Expr **strides)
{
    int loop = part->rank;
    int64_t left = 1, stride = 1, extent;
    for (int axis = param->rank - 1; axis >= 0; axis--) {
        if (!expr_get_int(param->shape[axis], &extent))
            return false;
        if (extent > 1 && left == 1) {
            left = part->extents[--loop];
            stride = part->stride_elems[loop];
        }
        if (left % extent)
            return false;
        strides[axis] = expr_index(cx, stride);
        stride *= extent;
        left /= extent;
    }
    return true;
}

const Buffer *buffer_over_tensor(Context *cx, const Buffer *param, Tensor *tensor)
{
    const Part *part = tensor_part(tensor);
    const Expr *strides[MAX_RANK] = {0};
    if (part && !part_is_contiguous(part) && !find_strides(cx, param, part, strides))
        return NULL;
    if (!memcmp(strides, param->strides, sizeof strides))
        return param;
    Buffer *strided = buffer_clone(cx, param);
    memcpy(strided->strides, strides, sizeof strides);
    return strided;
}
