#include "run/output.h"

#include "emit/model_parts.h"
#include "run/device_runtime.h"
#include "run/publish.h"

#include <string.h>
#include <unistd.h>

/* A binary file has no place for a checksum, so NAME.json has those under this key. */
#define BINARIES_KEY "binary_checksums"
#define CHECKSUM_KEY "checksum"

/* One build's output on its way into its folder. */
typedef struct Output {
    Context *cx;
    const char *folder;
    OutputFileList files;
    json_t *json;     /* the new NAME.json, as yet without checksums */
    json_t *added;    /* the user's own keys in the earlier one */
    json_t *binaries; /* the checksums, by name: of earlier builds until each is replaced */
} Output;

/* Of what it says but for its own checksum, so that a tool may sort or indent it, or write 1.0 as 1. */
static const char *json_checksum(Context *cx, json_t *root)
{
    json_t *plain = json_loads(model_json_text(cx, json_incref(root), JSON_REAL_PRECISION(9)),
                               JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    json_object_del(plain, CHECKSUM_KEY);
    return output_file_digest(cx, text_file(NULL, model_json_text(cx, plain, JSON_SORT_KEYS)));
}

static void read_earlier_json(Output *output, const char *path)
{
    json_t *root = file_size(path) > 0 ? json_load_file(path, JSON_ALLOW_NUL, NULL) : NULL, *value;
    void *next;
    const char *stated = json_string_value(json_object_get(root, CHECKSUM_KEY)), *key;
    if (stated && strcmp(stated, json_checksum(output->cx, root)) != 0) {
        json_object_foreach_safe(root, next, key, value)
        {
            if (json_object_get(output->json, key) || !strcmp(key, CHECKSUM_KEY) || !strcmp(key, BINARIES_KEY))
                continue;
            json_object_set(output->added, key, value);
            json_object_del(root, key);
        }
    }
    file_check_may_replace(output->cx, path, stated && strcmp(stated, json_checksum(output->cx, root)) == 0);
    json_object_update(output->binaries, json_object_get(root, BINARIES_KEY));
    json_decref(root);
}

static bool is_recorded(const Output *output, const char *name, const char *digest)
{
    const char *recorded = json_string_value(json_object_get(output->binaries, name));
    return recorded && strcmp(recorded, digest) == 0;
}

static void add_binary(Output *output, OutputFile file)
{
    Context *cx = output->cx;
    const char *name = file.path, *digest = output_file_digest(cx, file);
    file.path = path_join(cx, output->folder, name);
    const char *present = file_digest(cx, file.path);
    file_check_may_replace(cx, file.path, is_recorded(output, name, present) || strcmp(present, digest) == 0);
    json_object_set_new(output->binaries, name, json_string(digest));
    vec_push(cx, &output->files, file);
}

/* A runtime and a project's files are the user's to adapt, for as long as Tenon has nothing new to put there. They are
 * not touched without need, as a build system would then configure afresh. */
static void add_text(Output *output, const char *name, const char *text, bool may_be_adapted)
{
    Context *cx = output->cx;
    ChecksumForm form = path_has_extension(name, ".c") || path_has_extension(name, ".h") ? CHECKSUM_C : CHECKSUM_HASH;
    OutputFile file = checksummed_file(cx, path_join(cx, output->folder, name), text, form);
    bool is_unedited = file_is_unedited(cx, file.path);
    if (may_be_adapted && file_began_as(cx, file)) {
        if (!is_unedited)
            cx_warn(cx, "%s has been edited, so it is kept as it is", file.path);
        return;
    }
    file_check_may_replace(cx, file.path, is_unedited);
    vec_push(cx, &output->files, file);
}

static void add_json(Output *output, const char *path)
{
    Context *cx = output->cx;
    if (json_object_size(output->binaries))
        json_object_set(output->json, BINARIES_KEY, output->binaries);
    json_object_set_new(output->json, CHECKSUM_KEY, json_string(json_checksum(cx, output->json)));
    json_object_update(output->json, output->added);
    vec_push(cx, &output->files, text_file(path, model_json_text(cx, output->json, JSON_REAL_PRECISION(9))));
    json_decref(output->added);
    json_decref(output->binaries);
}

static void drop_binary(Output *output, const char *name, NameList *stale)
{
    const char *path = path_join(output->cx, output->folder, name);
    if (is_recorded(output, name, file_digest(output->cx, path))) {
        vec_push(output->cx, stale, path);
        json_object_del(output->binaries, name);
    }
}

static bool differs_from_earlier(const Output *output, OutputFile file)
{
    Context *cx = output->cx;
    const char *path = path_join(cx, output->folder, file.path);
    return strcmp(file_digest(cx, path),
                  output_file_digest(cx, file.bytes ? checksummed_file(cx, path, file.bytes, CHECKSUM_C) : file)) != 0;
}

/* A library of the earlier sources would still link, and run the earlier model behind the new header. */
static void drop_old_libraries(Output *output, const char *name, const char *product, NameList *stale)
{
    Context *cx = output->cx;
    const char *const names[] = {cx_format(cx, "lib%s.a", name), cx_format(cx, "lib%s.so", name),
                                 cx_format(cx, "%s.o", name)};
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!json_object_get(output->binaries, names[i]) || (product && !strcmp(product, names[i])))
            continue;
        int count = stale->count;
        drop_binary(output, names[i], stale);
        if (file_check_may_replace(cx, path_join(cx, output->folder, names[i]), stale->count > count) &&
            stale->count > count)
            cx_warn(cx, "removing %s, which was compiled from an earlier %s.c", vec_last(*stale), name);
    }
}

/* An earlier build's entry points would still compile with the new model, but with the old model's workspace and
 * the old convention for calls. */
static NameList stale_files(Output *output, const char *name, const ModelFiles *model)
{
    Context *cx = output->cx;
    NameList stale = {0};
    const char *source = path_join(cx, output->folder, cx_format(cx, "tvmgen_%s.c", name));
    const char *header = path_join(cx, output->folder, emit_tvm_header_name(cx, name));
    if (!model->tvm_source && file_is_unedited(cx, source))
        vec_push(cx, &stale, source);
    if (!model->tvm_header && file_is_unedited(cx, header))
        vec_push(cx, &stale, header);
    if (!model->data.count)
        drop_binary(output, cx_format(cx, "%s.c.bin", name), &stale);
    vec_each (path, stale)
        file_check_may_replace(cx, *path, true);
    return stale;
}

void output_write(Context *cx, const char *folder, const BuildOptions *options, TnProject project,
                  const ModelFiles *model, OutputFile product)
{
    Output *output = &(Output){.cx = cx, .folder = folder};
    const char *name = build_name(options), *json_path = path_join(cx, output->folder, cx_format(cx, "%s.json", name));
    output->json = json_loads(model->json, JSON_ALLOW_NUL, NULL);
    output->added = json_object();
    output->binaries = json_object();
    read_earlier_json(output, json_path);
    OutputFileList sources = toolchain_sources(cx, name, model), wrapping = project_files(cx, project, options, model);
    OutputFileList runtime = device_runtime(cx, options->lower.target, false, false, "").files;
    bool may_have_library = json_object_size(output->binaries), has_changed = false;
    vec_each (file, sources) {
        has_changed |= may_have_library && differs_from_earlier(output, *file);
        if (file->bytes)
            add_text(output, file->path, file->bytes, false);
        else
            add_binary(output, *file);
    }
    vec_each (file, wrapping)
        add_text(output, file->path, file->bytes, true);
    vec_each (file, runtime)
        add_text(output, file->path, file->bytes, true);
    if (product.path)
        add_binary(output, product);
    NameList stale = stale_files(output, name, model);
    if (has_changed)
        drop_old_libraries(output, name, product.path, &stale);
    add_json(output, json_path);

    for (int i = 0; i < output->files.count && !cx_should_stop(cx); i++)
        folder_make(cx, path_beside(cx, output->files.items[i].path, "."));
    if (files_publish(cx, output->files))
        vec_each (path, stale)
            unlink(*path);
}
