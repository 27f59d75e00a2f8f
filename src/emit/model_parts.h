/* What the writers of a model's files share. */
#ifndef TENON_EMIT_MODEL_PARTS_H
#define TENON_EMIT_MODEL_PARTS_H

#include "base/text.h"
#include "emit/kernel.h"
#include "emit/model.h"
#include "graph/flow.h"
#include "memory/device.h"

#include <jansson.h>

/* Memory that the caller passes to the entry point: the workspace, or a pool. */
typedef struct Area {
    const char *pool; /* NULL for a workspace in one piece */
    int64_t start_bytes, size_bytes, alignment_bytes;
    uint8_t *constants; /* what a constant pool must hold; else NULL */
    const char *macro_prefix, *parameter;
    const char *as_bytes; /* a local variable, once something has needed it */
} Area;
typedef Vec(Area) AreaList;

typedef struct Constant {
    const Tensor *tensor;
    const Tensor *stored;    /* the same as C holds it: halves as their bits, and nibbles packed */
    int64_t alignment_bytes; /* the least that will do */
    double reads_per_byte;   /* an estimate */
    Area *pool;              /* NULL if it is defined in the C */
    int64_t offset_bytes;    /* in the pool */
} Constant;
typedef Vec(Constant) ConstantList;

/* The model's entry point, and what it needs. */
typedef struct Interface {
    const char *macro_prefix; /* the model's name in upper case */
    NameList parameters;      /* inputs, then outputs */
    NameList sizes;           /* the parameters after those */
    AreaList areas;           /* and after those: the workspace's, then the constants' */
    const char *prototype;
    int64_t constant_bytes, stack_bytes;
    const struct DataFile *data_file; /* or NULL */
} Interface;

/* model_names.c */

/* Keeps letters and digits, with one underscore for each run of anything else, as C++ reserves longer runs. */
const char *model_plain_name(Context *cx, const char *wanted, const char *kind);
const char *model_name_in_case(Context *cx, const char *name, bool upper);

/* `head(a, b, c)`, broken into lines if it is long. */
const char *model_call_text(Context *cx, const char *head, NameList arguments, size_t indent);

/* Any text in printable ASCII that cannot end a comment, nor start another. */
const char *model_comment_text(Context *cx, const char *text);

/* `"name": i8[1, 12]`, for a comment. */
const char *model_describe_tensor(Context *cx, const Tensor *tensor);
const char *model_banner(Context *cx, const ModelOptions *options);

/* model_memory.c */

/* Sets the interface's areas and sizes, and returns the constants in order of first use. */
ConstantList model_lay_out(Context *cx, const Graph *graph, const ModelOptions *options, Interface *interface);

Area *model_area_at(const Interface *interface, int64_t workspace_offset_bytes);

/* True if NAME.c has an array NAME_workspace, for the caller to pass. */
bool model_defines_workspace(const ModelOptions *options);

/* What goes before a definition to align it, and to put it in a section, which may be NULL. */
const char *model_placement_text(Context *cx, int64_t alignment_bytes, const char *section);

/* model_constants.c */

/* Defines a constant, and returns an expression for its first element's address. */
const char *model_define_constant(Text *text, const char *name, const Constant *constant, const ModelOptions *options);

/* The large constants of a large model, which the assembler includes from NAME.c.bin. */
typedef struct DataFile {
    const char *symbol; /* NULL if the model has no such file */
    BytesList pieces;
    int64_t size_bytes;
    char *digest; /* the piece that tells this file from another build's */
    int64_t digest_offset;
} DataFile;

bool model_wants_data_file(ConstantList constants, const ModelOptions *options);

/* Returns the address of the tensor's bytes, or NULL if it is better written in the C. */
const char *model_add_to_data_file(Context *cx, DataFile *file, const Tensor *tensor, const ModelOptions *options);

/* Once it is complete: how the C reaches it, what a run checks, and what the header says. */
void model_include_data_file(Text *text, const DataFile *file, const ModelOptions *options);
void model_check_data_file(Text *calls, DataFile *file);
void model_declare_data_file(Text *header, const DataFile *file, const ModelOptions *options);

void model_define_pool_data(Text *text, const char *macro, const Area *pool);

/* model_interface.c */
const char *model_header(Context *cx, const Graph *graph, const ModelOptions *options, const Interface *interface);
const char *model_json(Context *cx, const Graph *graph, const ModelOptions *options, const Interface *interface);
/* Of several entries, from each one's own. */
const char *model_joint_header(Context *cx, const ModelOptions *options, NameList headers, const DataFile *data);
const char *model_joint_json(Context *cx, const ModelOptions *options, NameList descriptions, int64_t constant_bytes);
json_t *model_json_name(Context *cx, const char *name);
const char *model_json_text(Context *cx, json_t *root, size_t flags); /* releases `root` */

/* model_harness.c */
extern const char model_harness_declarations[];
void model_harness_announce(Text *calls, int layer); /* -1 after the last */

void model_harness_send(Text *calls, Tensor *tensor, const char *address, const char *bytes);
void model_harness_entry_points(Text *source, CFile *file, const Graph *graph, const Interface *interface,
                                const char *name);

/* model_device.c */
typedef struct DeviceWriter {
    const DevicePlan *plan; /* all but the first and last functions need one */
    CFile *file;
    Text *calls;
    bool replays;
    const char *is_open; /* a C variable */
} DeviceWriter;

bool model_device_can_replay(Context *cx, const Graph *graph);
const char *model_device_address(const DeviceWriter *writer, int64_t offset_bytes);
void model_device_open(DeviceWriter *writer, NameList constant_addresses); /* those of the plan's constants */
void model_device_show_to_cpu(const DeviceWriter *writer, Tensor *tensor);

/* `addresses` are where the CPU finds the tensors of the kernel's parameters. */
void model_device_around_layer(const DeviceWriter *writer, const Layer *layer, NameList addresses, bool is_before);
const char *model_device_close(const DeviceWriter *writer, const char *name); /* defines NAME_close */

/* model_flow.c */
typedef struct FlowWriter {
    const Graph *graph;
    Text *calls;
    bool for_harness;
    const char *(*address_of)(void *user, Tensor *tensor); /* that of a counter is `&name` */
    const char *(*bytes_of)(void *user, const Tensor *tensor);
    void *user;
} FlowWriter;

void model_write_marker(const FlowWriter *writer, const Region *region, int position);
bool model_fills_with(const Layer *layer, Tensor *input); /* a marker sets bytes, so this constant is not stored */

/* model_sizes.c. The first two give C for the entry point. */
const char *model_size_code(CFile *file, const Graph *graph, const Interface *interface, const Expr *size);
const char *model_bytes_code(CFile *file, const Graph *graph, const Interface *interface, const Tensor *tensor);
void model_check_sizes(Text *calls, CFile *file, const Graph *graph, const Interface *interface);
void model_define_sizes(Text *header, const Graph *graph, const Interface *interface);
json_t *model_json_of_sizes(Context *cx, const Graph *graph, bool of_state); /* those that it hides, or the others */

/* model_state.c */
const char *model_reset_prototype(Context *cx, const Interface *interface, const char *name);
void model_write_reset(Text *source, const Graph *graph, const Interface *interface,
                       const ModelOptions *options); /* if it has state */

/* model_tvm.c */
bool model_tvm_files(Context *cx, const Graph *graph, const ModelOptions *options, const Interface *interface,
                     ModelFiles *files);

#endif
