/* `offload` runs a sum of products on the target's accelerator, as a product of matrices. A *block* is what one
 * instruction multiplies, and a *tile* the blocks that are moved together. */
#ifndef TENON_SCHEDULE_OFFLOAD_H
#define TENON_SCHEDULE_OFFLOAD_H

#include "ir/device.h"
#include "schedule/matching/product.h"
#include "schedule/matching/select.h"
#include "schedule/primitive.h"

/* Loops of a side along which the data's address steps evenly. `below` counts the iterations of those inside them. */
typedef struct Run {
    int64_t below, extent, stride;
} Run;

typedef struct Side {
    StmtList loops; /* outermost first */
    int64_t extent, block;
    Vec(Run) runs; /* innermost first; only if the data may be gathered */
} Side;

typedef struct Matrix {
    Direction outer, inner; /* within a block */
    const Buffer *operand;  /* of the instruction */
    const Expr *element;    /* over the loops: a factor less its offset, in the operand's type; or the sum's target */
    int64_t offset;
    bool in_blocks; /* in main memory too, where otherwise it is in whole rows */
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
    const Expr *sum, *epilogue; /* what is stored, in terms of a scalar that stands for the sum */
    Side sides[DIRECTION_COUNT];
    Matrix matrices[ROLE_COUNT];
    const Instr *product;
    InstrList instrs;
    Exit exit;
    int column_vectors; /* that the epilogue keeps beside the results */
    bool may_gather;
} Offload;

typedef struct Tiling {
    int64_t blocks[BATCH]; /* in a tile, in each direction */
    int64_t panel;         /* tiles of columns that a row of data tiles stays for */
    bool keeps_weights;    /* a panel's weights stay for all the rows */
    int64_t copies;        /* of the tiles that do not stay: 2 lets moving overlap multiplying */
    bool gathers;          /* the data is loaded from the kernel's own tensor */
} Tiling;

/* The statements for one tile. Each is NULL if no instruction can do it. */
typedef struct TileCode {
    const Stmt *loads[RESULTS], *begin, *multiply, *finish;
    const Stmt *load_vectors; /* before `finish`: what the epilogue needs for each column. Never NULL */
} TileCode;

/* offload_read.c. False, with an error that says why, if the accelerator cannot run this store's nest. */
bool offload_read(Context *cx, const Schedule *schedule, const Stmt *store, Offload *offload);

/* offload.c */
int64_t offload_tile_count(const Offload *offload, const Tiling *tiling, Direction direction);
int64_t offload_slots(const Offload *offload, const Tiling *tiling, Role role); /* its tiles that the device holds */

/* offload_tile.c */
typedef struct Home { /* of a matrix, in main memory */
    const Buffer *buffer;
    int64_t outer_blocks, inner_blocks;
} Home;

typedef struct TileSite {
    const Offload *offload;
    const char *name;
    Selector selector;
    const Scope *scope;
    Tiling tiling;
    int64_t tile_counts[DIRECTION_COUNT];
    const Expr *tile[DIRECTION_COUNT]; /* which tile it is */
    const Expr *slots[ROLE_COUNT];
    const Buffer *held[ROLE_COUNT]; /* on the device */
    Home homes[ROLE_COUNT];
    StmtList preparation; /* what the CPU must do first */
    BufferList vectors;   /* on the device, for the epilogue */
} TileSite;

/* Gives the site new buffers. The caller then sets `slots` and `scope`, and may point a home at another buffer. */
TileSite tile_site(const Offload *offload, const char *name, Tiling tiling, const int64_t *tile_counts);
TileCode tile_code(TileSite *site);

/* The code for one of several tiles in each direction, or for the only one, to tell what it costs. */
TileCode tile_code_typical(const Offload *offload, const int64_t *blocks, bool is_alone, int *column_vectors);

/* `at` has a position in each direction. The results of EXIT_BYTES have a plane for each byte. */
const Expr *home_element(const TileSite *site, Role role, int plane, const Expr *const *at);
int offload_planes(const Offload *offload);

const Expr *side_position(Context *cx, const Side *side);
const Stmt *sides_nest(const Offload *offload, unsigned directions, const Stmt *body); /* with new variables */

/* offload_gather.c */
void offload_read_runs(Offload *offload);
bool offload_can_gather(const Offload *offload, const Tiling *tiling);
const Stmt *tile_gather(TileSite *site); /* NULL if no instruction can do it */

typedef struct Work {
    double cycles[MAX_QUEUES], calls[MAX_QUEUES];
} Work;
Work work_of(Context *cx, const Stmt *calls); /* by the instructions' costs; a branch counts as its second side */

#endif
