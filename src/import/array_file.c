#include "import/array_file.h"

#include "base/archives.h"
#include "base/map.h"
#include "base/text.h"
#include "import/importer.h"
#include "import/npy.h"

#include <inttypes.h>
#include <string.h>

#define MEMBER_ENDING ".npy"
#define UNNAMED_FORMAT "arr_%d" /* what numpy.savez calls its positional arguments */

/* What is wanted of a file. */
typedef struct Request {
    const char *path, *name;
    const Tensor *declared;
    int position, sharers; /* among the tensors that come from this file */
    NameList other_names;  /* of the model's inputs, none of which stands in for another */
    int64_t raw_cases;     /* 0 for a constant */
} Request;

static bool is_raw(const char *path)
{
    return path_has_extension(path, ".bin") || path_has_extension(path, ".raw");
}

bool array_file_is_archive(const char *path)
{
    return path_has_extension(path, ".npz");
}

/* Only a regular file is looked into beforehand, as that would use up the start of a pipe. */
static bool starts_as(Context *cx, const char *path, bool (*recognizes)(const uint8_t *bytes, size_t size_bytes))
{
    enum { MARK_BYTES = 8 };
    const char *start = file_peek(cx, path, 0, MARK_BYTES);
    return recognizes((const uint8_t *)start, strlen(start));
}

bool array_file_is_at(Context *cx, const char *path)
{
    return is_raw(path) || array_file_is_archive(path) || path_has_extension(path, ".npy") ||
           starts_as(cx, path, npy_recognizes);
}

static int choose_member(Context *cx, const Request *request, NameList names)
{
    int found = request->name ? names_find(names, request->name) : -1;
    if (found < 0 && names.count == request->sharers)
        found = names_find(names, cx_format(cx, UNNAMED_FORMAT, request->position));
    if (found < 0 && names.count == 1 && request->sharers == 1 && names_find(request->other_names, names.items[0]) < 0)
        found = 0;
    if (found >= 0)
        return found;
    vec_each (name, names)
        *name = printable_name(cx, *name);
    if (!names.count)
        cx_fail(cx, "%s is a zip archive without arrays; write one with numpy.savez", request->path);
    else if (!request->name)
        cx_fail(cx, "%s holds %d arrays, where one is wanted", request->path, names.count);
    else
        cx_fail(cx, "%s has no array named `%s`%s", request->path, request->name,
                text_suggest(cx, request->name, names));
    return -1;
}

static Tensor *read_member(Context *cx, const Request *request)
{
    NameList members = zip_list(cx, request->path), names = {0};
    vec_each (member, members)
        if (text_ends_with(*member, MEMBER_ENDING))
            vec_push(cx, &names, cx_substring(cx, *member, strlen(*member) - strlen(MEMBER_ENDING)));
    int chosen = cx->failed ? -1 : choose_member(cx, request, names);
    if (chosen < 0)
        return NULL;
    Bytes content = zip_extract(cx, request->path, cx_format(cx, "%s" MEMBER_ENDING, names.items[chosen]));
    const char *origin = cx_format(cx, "`%s` in %s", printable_name(cx, names.items[chosen]), request->path);
    Tensor *tensor = content.start ? npy_decode(cx, origin, content.start, content.count) : NULL;
    cx_release_data(cx, content.start);
    return tensor;
}

static Tensor *read_raw(Context *cx, const Request *request, const uint8_t *bytes, size_t size_bytes)
{
    const Tensor *declared = request->declared;
    if (!declared || tensor_elements(declared) <= 0 || tensor_is_open(declared)) {
        cx_fail(cx, "%s is raw bytes, whose type and shape are not known here; declare them, or use a .npy file",
                request->path);
        return NULL;
    }
    const char *type = tensor_type_text(cx, declared);
    int64_t one_bytes = tensor_bytes(declared), count = (int64_t)size_bytes / one_bytes;
    bool is_whole = (int64_t)size_bytes % one_bytes == 0, is_stack = count > 1 && declared->rank < MAX_RANK;
    if (!is_whole || (count != 1 && !(is_stack && count == request->raw_cases))) {
        /* A stack must be asked for, as a wider element type would look the same. */
        const char *advice =
            is_whole && is_stack && request->raw_cases
                ? cx_format(cx, "; check its type, or if it holds that many cases, add --cases %" PRId64, count)
                : "; the file is cut off, or of another type or shape";
        cx_fail(cx, "%s has %zu bytes, but `%s` is %s, which takes %" PRId64 "%s", request->path, size_bytes,
                request->name, type, one_bytes, advice);
        return NULL;
    }
    Tensor *tensor =
        cx_make(cx, Tensor, request->path, declared->type, declared->rank + is_stack, {count}, .offset_bytes = -1);
    memcpy(tensor->shape + is_stack, declared->shape, sizeof(int64_t) * (size_t)declared->rank);
    return npy_take_raw_elements(cx, bytes, tensor) ? tensor : NULL;
}

static Tensor *read_request(Context *cx, const Request *request)
{
    if (starts_as(cx, request->path, zip_recognizes))
        return read_member(cx, request);
    size_t size_bytes;
    const uint8_t *bytes = cx->failed ? NULL : file_read(cx, request->path, &size_bytes);
    if (!bytes || !file_check_is_fetched(cx, request->path, bytes, size_bytes))
        return NULL;
    Tensor *tensor = NULL;
    if (!size_bytes)
        cx_fail(cx, "%s is empty", request->path);
    else if (zip_recognizes(bytes, size_bytes))
        cx_fail(cx, "%s is an archive, which cannot be read from a pipe; save it as a file", request->path);
    else if (is_raw(request->path) && !npy_recognizes(bytes, size_bytes))
        tensor = read_raw(cx, request, bytes, size_bytes);
    else
        tensor = npy_decode(cx, request->path, bytes, size_bytes);
    cx_release_data(cx, bytes);
    return tensor;
}

Tensor *array_file_read(Context *cx, const char *path, const char *maybe_name, const Tensor *maybe_declared)
{
    return read_request(cx, &(Request){path, maybe_name, maybe_declared, .sharers = 1});
}

TensorList array_files_read_inputs(Context *cx, NameList paths, TensorList declared, int64_t raw_cases)
{
    NameList names = tensor_names(cx, declared);
    TensorList tensors = {0};
    for (int i = 0; i < declared.count && !cx->failed; i++) {
        Request request = {paths.items[i], names.items[i], declared.items[i], .other_names = names,
                           .raw_cases = raw_cases};
        for (int other = 0; other < declared.count; other++) {
            bool shares = strcmp(paths.items[other], request.path) == 0;
            request.sharers += shares;
            request.position += shares && other < i;
        }
        vec_push(cx, &tensors, read_request(cx, &request));
    }
    bool has_stack = raw_cases == 1;
    for (int i = 0; i < tensors.count && !cx->failed; i++)
        has_stack |= tensors.items[i]->rank > declared.items[i]->rank && tensors.items[i]->shape[0] == raw_cases;
    if (!has_stack)
        cx_fail(cx, "--cases is %" PRId64 ", but no input holds that many", raw_cases);
    return cx->failed ? (TensorList){0} : tensors;
}

/* Someone may unpack the archive, so no name from a model may lead out of the folder. */
static const char *member_name(Context *cx, const char *name, int position)
{
    bool is_safe = *name && strlen(name) <= MOST_NAME_BYTES && text_is_utf8(name) && !strchr(name, '\\') &&
                   !strstr(cx_format(cx, "/%s", name), "/../");
    return is_safe ? name : cx_format(cx, UNNAMED_FORMAT, position);
}

BytesList array_file_encode(Context *cx, const char *path, TensorList tensors)
{
    BytesList contents = {0};
    MemberList members = {0};
    Map taken = {0};
    vec_each (tensor, tensors) {
        Bytes content = {(*tensor)->data, (size_t)tensor_bytes(*tensor)};
        content.start = is_raw(path) ? content.start : npy_encode(cx, *tensor, &content.count);
        vec_push(cx, &contents, content);
        const char *name = map_claim_name(cx, &taken, member_name(cx, (*tensor)->name, members.count));
        vec_push(cx, &members, (Member){cx_format(cx, "%s" MEMBER_ENDING, name), content});
    }
    return array_file_is_archive(path) ? members_encode(cx, FORMAT_ZIP, members) : contents;
}
