/* `offload_lines` runs a layer over images of bytes, channels last, on an accelerator that multiplies one row of data
 * at a time. Such a device reaches any row of its memory, so a piece of the image goes there once, and the taps of a
 * window are only addresses. A *line* is one row of an image with all its channels, and a *block* the lanes of one row
 * of the device's memory. Where a pixel is no whole number of blocks, a *period* is the fewest pixels that are. */
#ifndef TENON_SCHEDULE_LINES_H
#define TENON_SCHEDULE_LINES_H

#include "ir/device.h"
#include "schedule/matching/product.h"
#include "schedule/matching/select.h"
#include "schedule/primitive.h"
#include "schedule/reading/layer.h"
#include "schedule/tiling/loops.h"
#include "schedule/tiling/work.h"

enum { IMAGE, ROW, PIXEL, CHANNEL, IMAGE_AXES };
enum { LARGEST_WEIGHT = INT8_MAX * 256 + INT8_MAX }; /* that is two signed bytes */

/* A tensor, and the form in which the device reaches it. The CPU copies it if the two differ. */
typedef struct Image {
    const Expr *element; /* as the kernel has it */
    const Buffer *buffer;
    int64_t shape[IMAGE_AXES];
    int64_t pixel_bytes, line_bytes, margin_bytes; /* the last are before each line's pixels */
} Image;

/* Result `i` reads the data at `i * stride + tap * dilation - before`. */
typedef struct Slide {
    int64_t stride, taps, dilation, before;
    const Expr *tap; /* the loop's variable, or NULL */
} Slide;

/* Blocks of a period's results that read the same stretch of a line. */
typedef struct Phase {
    int64_t first, blocks, first_tap, taps;
} Phase;

/* Where a window's rows are a few bytes each, the CPU stacks `count` of them in a block, `pitch` bytes apart. The data
 * is then an image of those blocks, with one for each of the results' pixels. */
typedef struct Stack {
    int64_t count, pitch;
    Image source;
    Slide rows, pixels; /* over that */
} Stack;

typedef enum OperandKind {
    OPERAND_NONE,
    OPERAND_NUMBER,
    OPERAND_TILE,
    OPERAND_VECTOR,
    OPERAND_INPUT,
    OPERAND_ADDEND
} OperandKind;

/* `to = op(to, operand)` throughout a tile of sums. Without an operand it clears the tile. An input's bytes get to the
 * sums only through the product, so they are added, times one of the `diagonals`. An addend is a vector that the
 * product adds: its digits are weights, for a constant row of data. */
typedef struct Operation {
    int to;
    Op op;
    OperandKind kind;
    int64_t operand;
    int diagonal;
} Operation;

typedef struct Program {
    Vec(Operation) operations;
    int first, early;            /* so many of them come before the reduction, and before the weights' low bytes */
    int tiles, result;           /* the reduction is in tile 0 at the start */
    ExprList vectors, addends;   /* values that differ only by channel */
    Vec(Image) inputs;           /* that have the results' shape */
    Vec(int64_t) diagonals;      /* factors */
    double cycles, early_cycles; /* for each block, and the part of that which is early */
} Program;

typedef struct Lines {
    Context *cx;
    LayerReading layer;
    const Scope *scope;
    Selector selector;
    const Device *device;
    const Buffer *operands[ROLE_COUNT]; /* of the product */
    int64_t block;
    bool lanes_are_outer; /* in a block of weights, as opposed to the depth */

    const Expr *vars[IMAGE_AXES]; /* of the results; 0 where there is no loop */
    const Expr *value, *reduce;   /* what is stored, and its reduction or NULL */
    Image results, data;
    int64_t fill;             /* around the data */
    const Expr *weights;      /* NULL if the data is not multiplied */
    int64_t planes;           /* the bytes of a weight. Each takes a pass over the data, the high one first */
    Stack stack;              /* its count is 0 if there is none */
    Slide slides[IMAGE_AXES]; /* the channel's has only the taps and their variable */
    bool is_per_channel;

    /* Along a line, in periods for the results; for the data in pixels, or in blocks if there are phases. */
    int64_t period, periods, period_blocks, data_length, data_blocks;
    Slide along;
    Vec(Phase) phases; /* empty if a period is one pixel of whole blocks */
    Program program;
} Lines;

typedef struct LinesTile {
    int64_t rows, periods, blocks, depth;
} LinesTile;

/* What follows from a tile. */
typedef struct LinesLayout {
    LinesTile tile, counts;
    int64_t steps;                            /* tiles of results in one tile of blocks */
    int64_t box_rows, box_length, box_blocks; /* of the data */
    int64_t tile_blocks, weight_blocks;       /* the second is for one plane, and 0 if the diagonals serve */
    int64_t parts;                            /* of a tile's blocks, each multiplied as soon as its weights are there */
    int64_t slots[ROLE_COUNT];
    int64_t held_blocks[ROLE_COUNT]; /* all that each of the product's memories holds */
} LinesLayout;

/* lines_read.c. False, with an error that says why, if the device cannot run this store's nest. */
int64_t lines_block(Context *cx, InstrList instrs); /* 0 if the target is not of this kind */
bool lines_read(Context *cx, const Schedule *schedule, const Stmt *place, Lines *lines);
bool lines_read_input(const Lines *lines, const Expr *load, Image *image); /* true if it has the results' subscripts */
bool image_is_copied(const Image *image);
LinesLayout lines_layout(const Lines *lines, LinesTile tile);
bool lines_fit(const Lines *lines, const LinesLayout *layout); /* in the device's memories */
bool lines_have_room(const Lines *lines);                      /* for the least tile */
int64_t lines_low_byte_cycles(const Lines *lines);             /* what a second plane adds */

/* Of the last tile's last `rows`: so many are finished while the others are stored. */
int64_t lines_late_rows(const Lines *lines, LinesTile tile, int64_t rows);

/* lines_program.c */
bool lines_compile(Lines *lines);
int64_t lines_largest_addend(int64_t block);

/* The calls for one block, or NULL. Each place is the position of a block in a buffer. */
typedef struct Place {
    const Buffer *buffer;
    const Expr *block;
} Place;
Buffer *lines_buffer(const Lines *lines, const char *name, Role role, int64_t blocks); /* on the device */
const Expr *place_element(const Lines *lines, Place place, int64_t block_elems, const Expr *element);
const Stmt *lines_multiply(Lines *lines, const Scope *scope, const Place places[ROLE_COUNT]);
const Stmt *lines_apply(Lines *lines, const Scope *scope, Operation operation, Place to, Place other);

/* lines_tables.c: what the CPU lays out, when building if it is constant. Each adds its stages. */
const Buffer *lines_copy_in(const Lines *lines, const Image *image, const char *name, StmtList *stages);
const Buffer *lines_stack_rows(const Lines *lines, const char *name, StmtList *stages);
const Buffer *lines_copy_out(const Lines *lines, const char *name, StmtList *before, StmtList *after);
const Buffer *lines_pack_weights(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages);
const Buffer *lines_pack_diagonals(const Lines *lines, const char *name, StmtList *stages);
const Buffer *lines_pack_vectors(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages);
const Buffer *lines_pack_addends(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages);
const Buffer *lines_pack_units(const Lines *lines, const char *name, StmtList *stages);
const Buffer *lines_pack_fill(const Lines *lines, int64_t blocks, const char *name, StmtList *stages);

const Proc *apply_offload_lines(Step *step);

#endif
