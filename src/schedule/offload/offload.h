/* `offload` runs a sum of products on the target's accelerator, as a product of matrices. A *block* is what one
 * instruction multiplies, and a *tile* the blocks that are moved together. A matrix is moved from or to the kernel's
 * own tensor if the device can do that, and else through a buffer that the CPU *packs* or unpacks. */
#ifndef TENON_SCHEDULE_OFFLOAD_H
#define TENON_SCHEDULE_OFFLOAD_H

#include "ir/device.h"
#include "schedule/matching/product.h"
#include "schedule/matching/select.h"
#include "schedule/primitive.h"
#include "schedule/tiling/loops.h"
#include "schedule/tiling/work.h"

enum { MAX_RUNS = 8 };

/* Neighbouring loops of a side, along which the tensors that are used in place step evenly. */
typedef struct Run {
    StmtList loops; /* outermost first */
    int64_t extent;
} Run;

typedef struct Side {
    StmtList loops; /* outermost first */
    int64_t extent, block, largest_block;
    Vec(Run) runs;      /* innermost first */
    bool starts_blocks; /* each stretch of the innermost run starts a new block */
} Side;

/* The order of a tile's elements on the device. */
typedef enum TileLayout {
    LAYOUT_BLOCKS,
    LAYOUT_FULL_BLOCKS, /* each with room for the largest */
    LAYOUT_ROWS,        /* row by row, across all the blocks */
    LAYOUT_STRIPS,      /* a strip of one block's width after another, so that a move may start at any row */
} TileLayout;

typedef struct Matrix {
    Direction outer, inner; /* within a block */
    const Buffer *operand;  /* of the instruction */
    const Expr *element;    /* over the loops: a factor less its offset, in the operand's type; or the sum's target */
    int64_t offset;
    TileLayout layout;
    bool in_blocks; /* if it is packed, where otherwise it is in whole rows */
    bool in_place;  /* its tensor steps evenly along the runs, so the device may be able to use that */
    bool is_shared; /* by the whole batch */
    unsigned gaps;  /* if it is in place: a bit for each direction whose first run does not go on into the next */
} Matrix;

/* How results leave the device. */
typedef enum Exit {
    EXIT_FINISHED, /* after the epilogue */
    EXIT_SUMS,
    EXIT_BYTES, /* the sums, a byte at a time */
} Exit;

typedef struct Offload {
    Context *cx;
    const Stmt *nest, *store;
    const Scope *scope;
    StmtList loops;             /* the nest's, or those of its block-diagonal form; outermost first */
    const Stmt *versions;       /* a loop on which only the epilogue depends, or NULL */
    const Expr *sum, *epilogue; /* what is stored, in terms of a scalar that stands for the sum */
    Side sides[DIRECTION_COUNT];
    Matrix matrices[ROLE_COUNT];
    const Instr *product;
    InstrList instrs;
    Exit exit;
    unsigned layouts;   /* a bit for each that the results may have */
    int column_vectors; /* that the epilogue keeps beside the results */
    bool is_diagonal;   /* the batch is groups of channels, each one block wide, and a tile's columns are several */
} Offload;

typedef struct Tiling {
    int64_t blocks[BATCH]; /* in a tile, in each direction, at most */
    int64_t panel;         /* tiles of columns that a row of data tiles stays for */
    bool keeps_weights;    /* a panel's weights stay for all the rows */
    int64_t copies;        /* of the tiles that do not stay: 2 lets moving overlap multiplying */
    bool gathers;          /* the data is loaded from the kernel's own tensor, even if that is no plain matrix */
} Tiling;

/* A side in tiles. An iteration's position along it is the sum of each run's index times its place. */
typedef struct Cut {
    int64_t steps[MAX_RUNS], places[MAX_RUNS]; /* of each run: its iterations in a tile, and the positions of one */
    int64_t tiles, blocks;                     /* along the side; in a tile */
} Cut;

const Proc *apply_offload(Step *step);

/* read.c. False, with an error that says why, if the accelerator cannot run this store's nest. */
bool offload_read(Context *cx, const Schedule *schedule, const Stmt *store, Offload *offload);

/* forms.c: fills in `loops`, `versions`, `sum` and `epilogue`. Returns NULL, or why it is no product. */
const char *offload_read_form(Offload *offload, const int64_t *largest_blocks, Product *product);
bool store_may_be_product(Context *cx, const Stmt *store); /* a quick test */
bool expr_varies_in(const Expr *expr, StmtList loops);     /* it moves with one that runs more than once */

/* sides.c */
bool element_steps_by_one(Context *cx, const Expr *element, const Side *side); /* along its innermost loop */
Offload offload_with_runs(const Offload *offload, bool gathers);
bool run_continues(Context *cx, const Expr *element, const Side *side, int run); /* into the next */
Cut side_cut(const Side *side, int64_t blocks);
void offload_cut(const Offload *offload, const Tiling *tiling, Cut cuts[DIRECTION_COUNT]);
int64_t cut_positions(const Side *side, const Cut *cut); /* of all the tiles, padding included */
const Expr *side_position(Context *cx, const Side *side, const Cut *cut);
enum { ALONG_VERSIONS = 1U << DIRECTION_COUNT };
const Stmt *sides_nest(const Offload *offload, unsigned directions, const Stmt *body); /* with new variables */

/* The tiles of a matrix that the device holds: `copies` sets, one of which is filled while another is used. */
typedef struct Slots {
    int64_t copies, tiles; /* in a set */
    int64_t set_bytes;
    bool has_own_banks; /* each set has, so that moving one does not hold up the use of another */
} Slots;

/* held.c. Returns the memory that overflows, with what it needs in `*bytes`; or NULL. */
const Memory *offload_slots(const Offload *offload, const Cut *cuts, const Tiling *tiling, Slots slots[ROLE_COUNT],
                            int64_t *bytes);

/* tile.c */
typedef struct TileWriter {
    const Offload *offload;
    const char *name;
    Selector selector;
    const Scope *scope;
    Tiling tiling;
    Cut cuts[DIRECTION_COUNT];
    const Expr *tile[DIRECTION_COUNT];                 /* variables: which tile it is */
    const Expr *sets[ROLE_COUNT], *places[ROLE_COUNT]; /* likewise: where it is held */
    Slots slots[ROLE_COUNT];
    const Buffer *held[ROLE_COUNT];   /* on the device */
    const Buffer *packed[ROLE_COUNT]; /* NULL for a matrix that is used in place */
    StmtList preparation;             /* what the CPU must do first */
    BufferList vectors;               /* on the device, for the epilogue */
} TileWriter;

/* The statements for one tile. Each is NULL if no instruction can do it. */
typedef struct TileCode {
    const Stmt *loads[RESULTS], *begin, *multiply, *finish;
    const Stmt *load_vectors; /* before `finish`: what the epilogue needs for each column. Never NULL */
} TileCode;

/* A place within a tile. */
typedef struct Cursor {
    const Expr *block[DIRECTION_COUNT], *element[DIRECTION_COUNT]; /* variables */
    const Expr *at[DIRECTION_COUNT];
} Cursor;

TileWriter tile_writer(const Offload *offload, const char *name, Tiling tiling);
TileCode tile_code(TileWriter *writer); /* it gives a packed buffer to each matrix that needs one */
bool tile_code_is_whole(const TileCode *code);

typedef enum TilePart { PART_DATA = DATA, PART_WEIGHTS = WEIGHTS, PART_RESULTS = RESULTS, PART_PRODUCTS } TilePart;
TileCode tile_code_part(TileWriter *writer, TilePart part);

int64_t tile_positions(const TileWriter *writer, Direction direction); /* along the whole side, padding included */
Cursor cursor_new(const TileWriter *writer);
const Buffer *packed_buffer(const TileWriter *writer, Role role);
const Expr *tile_position(const TileWriter *writer, const Expr *const *at,
                          Direction direction); /* along the whole side */

/* `at` has a position along each side. The results have a plane for each version, or for each byte of EXIT_BYTES. */
const Expr *packed_element(const TileWriter *writer, Role role, int plane, const Expr *const *at);
int offload_planes(const Offload *offload);

/* Calls that do `store` throughout a tile, or NULL. */
const Stmt *tile_throughout(TileWriter *writer, Role role, const Cursor *cursor, const Stmt *store);

/* held.c */
const Buffer *held_buffer(const TileWriter *writer, Role role, const char *name);
const Expr *held_element(const TileWriter *writer, Role role, const Expr *const *at);

/* moves.c. The same for the part of a tile that is in the tensor. `tensor` is over the kernel's loops. It is stored to
 * the tile if `value` is NULL, and else gets `value`, which is over the cursor. */
const Stmt *tile_move_in_place(TileWriter *writer, Role role, const Expr *tensor, const Cursor *cursor,
                               const Expr *value);

/* epilogue.c */
const Stmt *tile_begin_with_bias(TileWriter *writer, const Expr **done);
const Stmt *tile_finish(TileWriter *writer, const Expr *done, const Stmt **load_vectors);

/* sweep.c */
bool offload_interleaves(const Offload *offload, const Tiling *tiling);
const Stmt *sweep_tiles(const TileWriter *writer, const TileCode *code);

/* samples.c */
typedef struct Sample {
    bool can_begin, is_possible; /* the first is false only for results whose sums nothing can start */
    Work work, vectors;          /* the second is for the epilogue's vectors, of which there are */
    int vector_count;
} Sample;

/* What a part takes for a tile of these blocks, of packed matrices: one of several tiles each way, or the only one. */
Sample tile_sample(const Offload *offload, const int64_t *blocks, bool is_alone, TilePart part);

#endif
