/* A pruned tensor, which is made dense when building. It is stored as a tree with a level for each axis, and further
 * levels for the axes of its blocks. A level has all of its positions, or lists those under each node of the one above.
 */
#include "import/tflite/operators.h"

#include <string.h>

/* Field numbers in the schema. */
enum { SPARSITY_ORDER, SPARSITY_BLOCK_AXES, SPARSITY_LEVELS };
enum { LEVEL_IS_SPARSE, LEVEL_SIZE, LEVEL_STARTS_TYPE, LEVEL_POSITIONS_TYPE = 4 };

typedef struct Level {
    bool is_sparse;
    int64_t size, stride_bytes;
    FlatVector starts, positions;
} Level;

typedef struct Tree {
    Level levels[2 * MAX_RANK];
    int count;
    size_t element_bytes;
    FlatBuffer values; /* damaged if anything is wrong */
    uint8_t *dense;
} Tree;

static FlatVector read_list(FlatTable level, int type_field)
{
    int64_t code = flat_integer(level, type_field, TYPE_U8, 0);
    return flat_vector(flat_table(level, type_field + 1), 0, code == 3 ? TYPE_U8 : code == 2 ? TYPE_U16 : TYPE_I32);
}

/* The innermost level comes first, so that an axis's blocks are known before its own level. */
static bool read_levels(FlatTable sparsity, const Tensor *tensor, Tree *tree)
{
    FlatVector order = flat_vector(sparsity, SPARSITY_ORDER, TYPE_I32);
    FlatVector block_axes = flat_vector(sparsity, SPARSITY_BLOCK_AXES, TYPE_I32);
    FlatVector stored = flat_vector(sparsity, SPARSITY_LEVELS, TYPE_U32);
    if (order.count != tensor->rank + block_axes.count || order.count > COUNT_OF(tree->levels))
        return false;
    int64_t left[MAX_RANK], strides[MAX_RANK], stride = (int64_t)tree->element_bytes;
    for (int axis = tensor->rank - 1; axis >= 0; stride *= left[axis--]) {
        left[axis] = tensor->shape[axis];
        strides[axis] = stride;
    }
    tree->count = (int)order.count;
    for (int i = tree->count - 1; i >= 0; i--) {
        FlatTable level = flat_table_at(stored, i);
        int64_t number = flat_element(order, i).integer;
        int64_t axis = number < tensor->rank ? number : flat_element(block_axes, number - tensor->rank).integer;
        if (axis < 0 || axis >= tensor->rank)
            return false;
        int64_t size = number < tensor->rank ? left[axis] : flat_integer(level, LEVEL_SIZE, TYPE_I32, 0);
        if (size < 1 || left[axis] % size || (number < tensor->rank) != (i < tensor->rank))
            return false;
        tree->levels[i] = (Level){flat_integer(level, LEVEL_IS_SPARSE, TYPE_U8, 0), size, strides[axis],
                                  read_list(level, LEVEL_STARTS_TYPE), read_list(level, LEVEL_POSITIONS_TYPE)};
        left[axis] /= size;
        strides[axis] *= size;
    }
    return true;
}

/* `node` is the number of one in the level above. The values are those of the last level's nodes. */
static void expand(Tree *tree, int depth, int64_t node, int64_t offset_bytes)
{
    if (depth == tree->count) {
        const uint8_t *value = flat_bytes(&tree->values, (uint64_t)node * tree->element_bytes, tree->element_bytes);
        if (value)
            memcpy(tree->dense + offset_bytes, value, tree->element_bytes);
        return;
    }
    const Level *level = &tree->levels[depth];
    int64_t first = node * level->size, end = first + level->size, previous = -1;
    if (level->is_sparse) {
        first = flat_element(level->starts, node).integer;
        end = flat_element(level->starts, node + 1).integer;
        tree->values.damaged |= node + 1 >= level->starts.count || first < 0 || end > level->positions.count;
    }
    for (int64_t child = first; child < end && !tree->values.damaged; child++) {
        int64_t position = level->is_sparse ? flat_element(level->positions, child).integer : child - first;
        tree->values.damaged |= position <= previous || position >= level->size;
        if (!tree->values.damaged)
            expand(tree, depth + 1, child, offset_bytes + position * level->stride_bytes);
        previous = position;
    }
}

bool tflite_densify(Context *cx, FlatTable sparsity, FlatBuffer values, Tensor *tensor)
{
    Tree tree = {.element_bytes = (size_t)type_bytes(tensor->type), .values = values};
    if (type_is_nibble(tensor->type))
        return cx_fail(cx, "`%s` cannot be both sparse and of 4 bits", tensor->name);
    if (!tensor_check(cx, tensor) || !(tree.dense = cx_alloc_data(cx, (size_t)tensor_bytes(tensor))))
        return false;
    tree.values.damaged = !read_levels(sparsity, tensor, &tree);
    if (!tree.values.damaged)
        expand(&tree, 0, 0, 0);
    tensor->data = tree.dense;
    return !tree.values.damaged || cx_fail(cx, "the sparse data of `%s` is damaged", tensor->name);
}
