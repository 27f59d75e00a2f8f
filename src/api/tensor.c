#include "api/handles.h"

#include "base/text.h"
#include "import/array_file.h"
#include "import/npy.h"
#include "run/publish.h"

#include <math.h>

static const TnTensor *handle_for(Context *cx, Tensor *tensor, const char *origin)
{
    return cx_make(cx, TnTensor, cx, tensor, origin);
}

const TnTensor *const *api_tensors(Context *cx, TensorList tensors)
{
    const TnTensor **handles = cx_array(cx, const TnTensor *, tensors.count);
    for (int i = 0; i < tensors.count; i++)
        handles[i] = handle_for(cx, tensors.items[i], cx_format(cx, "the tensor `%s`", tensors.items[i]->name));
    return handles;
}

TnStatus tn_tensor_wrap(TnContext *context, const char *dtype, int rank, const int64_t *shape, const void *data,
                        const TnTensor **tensor)
{
    Context *cx = context->cx;
    NameList dtypes = {0};
    for (Type type = 0; type <= TYPE_BF16; type++)
        vec_push(cx, &dtypes, type_long_name(cx, type));
    int type = names_find(dtypes, dtype);
    if (type < 0)
        return api_bad_argument(context, "unknown dtype `%s`%s", dtype, text_suggest(cx, dtype, dtypes));
    if (rank < 0 || rank > MAX_RANK)
        return api_bad_argument(context, "a tensor's rank must be from 0 to %d, not %d", MAX_RANK, rank);
    if (!data || (uintptr_t)data % (uintptr_t)type_bytes((Type)type) != 0)
        return api_bad_argument(context, "a tensor's data must be given, and aligned to the size of an element");
    Tensor *wrapped = tensor_new(cx, "tensor", (Type)type, rank, shape);
    wrapped->data = data;
    if (!tensor_check_maybe_empty(cx, wrapped))
        return api_bad_argument(context, "%s", cx_take_error(cx));
    *tensor = handle_for(cx, wrapped, "the tensor given");
    return api_finish(context);
}

TnStatus tn_tensor_load(TnContext *context, const char *path, const TnTensor **tensor)
{
    struct PathRead *reads = context->cx->paths_read;
    Tensor *loaded = array_file_read(context->cx, api_copy(context->cx, path), NULL, NULL);
    context->cx->paths_read = reads; /* it is no model's input, so the caller may save over it */
    if (loaded)
        *tensor = handle_for(context->cx, loaded, loaded->name);
    return api_finish(context);
}

TnStatus tn_model_load_inputs(TnModel *model, const char *const *paths, int count, const TnTensor *const **inputs)
{
    return tn_model_load_cases(model, paths, count, 1, inputs);
}

TnStatus tn_model_load_cases(TnModel *model, const char *const *paths, int count, int64_t raw_cases,
                             const TnTensor *const **inputs)
{
    Context *cx = model->context->cx;
    if (raw_cases < 1)
        return api_bad_argument(model->context, "the number of cases must be at least 1, not %lld",
                                (long long)raw_cases);
    if (count != model->graph->inputs.count)
        return api_bad_argument(model->context, "the model has %d inputs, but got %d files", model->graph->inputs.count,
                                count);
    NameList copies = {0};
    for (int i = 0; i < count; i++)
        vec_push(cx, &copies, api_copy(cx, paths[i]));
    TensorList loaded = array_files_read_inputs(cx, copies, model->graph->inputs, raw_cases);
    const TnTensor **handles = cx_array(cx, const TnTensor *, count);
    for (int i = 0; i < loaded.count; i++)
        handles[i] = handle_for(cx, loaded.items[i], loaded.items[i]->name);
    *inputs = handles;
    return api_finish(model->context);
}

TnStatus tn_tensors_save(TnContext *context, const TnTensor *const *tensors, const char *const *paths, int count)
{
    Context *cx = context->cx;
    NameList distinct = {0};
    TensorList *contents = cx_array(cx, TensorList, count);
    for (int i = 0; i < count && !cx->failed; i++) {
        int file = names_find(distinct, paths[i]);
        if (!tensors[i]->tensor->data)
            return api_bad_argument(context, "%s has no data", tensors[i]->origin);
        if (file >= 0 && !array_file_is_archive(paths[i]))
            return api_bad_argument(context, "two tensors cannot both be written to %s; only a .npz holds several",
                                    paths[i]);
        if (file < 0) {
            file = distinct.count;
            vec_push(cx, &distinct, paths[i]);
        }
        vec_push(cx, &contents[file], tensors[i]->tensor);
    }
    OutputFileList files = {0};
    for (int i = 0; i < distinct.count && !cx->failed; i++) {
        const char *path = distinct.items[i];
        if (file_check_may_replace(cx, path, array_file_is_at(cx, path)))
            vec_push(cx, &files, (OutputFile){path, .more = array_file_encode(cx, path, contents[i])});
    }
    files_publish(cx, files);
    return api_finish(context);
}

const char *tn_tensor_name(const TnTensor *tensor)
{
    return tensor->tensor->name;
}

const char *tn_tensor_dtype(const TnTensor *tensor)
{
    return npy_tensor_dtype(tensor->cx, tensor->tensor);
}

const char *tn_tensor_type_text(const TnTensor *tensor)
{
    return tensor_type_text(tensor->cx, tensor->tensor);
}

int tn_tensor_rank(const TnTensor *tensor)
{
    return tensor->tensor->rank;
}

const int64_t *tn_tensor_shape(const TnTensor *tensor)
{
    if (!tensor_is_open(tensor->tensor))
        return tensor->tensor->shape;
    int64_t *shape = cx_array(tensor->cx, int64_t, tensor->tensor->rank);
    for (int axis = 0; axis < tensor->tensor->rank; axis++)
        shape[axis] = size_is_open(tensor->tensor->shape[axis]) ? -1 : tensor->tensor->shape[axis];
    return shape;
}

int64_t tn_tensor_elements(const TnTensor *tensor)
{
    return tensor_elements(tensor->tensor);
}

const void *tn_tensor_data(const TnTensor *tensor)
{
    return tensor->tensor->data;
}

double tn_tensor_element(const TnTensor *tensor, int64_t position)
{
    const Tensor *whole = tensor->tensor;
    if (!whole->data || position < 0 || position >= tensor_elements(whole))
        return NAN;
    return scalar_cast(TYPE_F64, whole->type, scalar_load(whole->type, whole->data, position)).real;
}
