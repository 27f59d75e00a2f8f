/* What the parts of `layer_map` share. The *pattern* is what the instruction does, and the *subject* the layer.
 *
 *     values.c  binds each operand to a part of the subject's arithmetic      a Match
 *     ways.c    pairs the pattern's axes with the subject's                   Ways
 *     tiles.c   chooses their lengths, sizes.c and places.c their operands  a Plan of CallSites
 *     prove.c   proves each site, trusting none of the above
 *     calls.c   writes the copies, the calls and what is left to the CPU */
#ifndef TENON_SCHEDULE_LAYERS_MAPPING_H
#define TENON_SCHEDULE_LAYERS_MAPPING_H

#include "ir/device.h"
#include "schedule/layers/layers.h"
#include "schedule/matching/operand.h"
#include "schedule/matching/product.h"
#include "schedule/reading/arithmetic.h"
#include "schedule/reading/formula.h"
#include "schedule/regions/use.h"
#include "schedule/tiling/search.h"
#include "schedule/tiling/transfer.h"

enum { MAX_LAYER_AXES = MOST_TRAITS, MAX_GROUPS = 24, MAX_WINDOWS = 3, MAX_USES = 24 };

/* A dimension of the pattern's data whose subscript is `stride * position + dilation * tap + offset`. */
typedef struct Window {
    int dimension;
    int position, tap; /* among the axes; the tap may be -1 */
    const Expr *stride, *dilation, *offset;
} Window;

/* An instruction that leaves its sums in the device's memory, and one that finishes them from there. */
typedef struct Chain {
    const Instr *first, *second;
    const Buffer *sums, *read; /* the operands of the two that are one buffer */
    Substitution sizes;        /* the second's that the first's decide */
    bool adds;                 /* the first adds to the sums, so they start from 0 */
    bool only_adds;            /* and does nothing else to them, so it may take the terms a few at a time */
    const Instr *both;         /* it has the other operands and sizes of the two, in order */
} Chain;

/* An instruction, with each of its flags one way. */
typedef struct Pattern {
    const Instr *instr; /* as it is read */
    const Instr *called;
    const Chain *chain; /* NULL, or what is called */
    const char *name;
    Formula formula;
    int factor_count;
    Factor factors[RESULTS];
    ExprList conditions; /* its `where`, and the flags' settings */
    ExprList geometry;   /* the sizes, and the values that subscripts and their conditions use */
    Direction directions[MAX_LAYER_AXES];
    Vec(Window) windows;
} Pattern;
typedef Vec(Pattern) PatternList;

/* Loops that run once are no axes of it. */
typedef struct Subject {
    Formula formula;
    int factor_count;
    Factor factors[RESULTS];
    const Scope *scope;
    ExprList kept; /* the axes that stay outside the calls */

} Subject;

typedef struct Mapper {
    Context *cx;
    const Schedule *schedule;
    const Subject *subject;
    const char *difference;
    Nearness nearness;
    Map transfers; /* by operand in the device's memory */
} Mapper;

/* Notes a difference, unless an attempt has come as far, and is false. The arguments are evaluated only then. */
#define REJECT(mapper, how_near, ...)                              \
    ((!(mapper)->difference || (how_near) > (mapper)->nearness) && \
     mapper_note(mapper, how_near, cx_format((mapper)->cx, __VA_ARGS__)))
bool mapper_note(Mapper *mapper, Nearness nearness, const char *difference);

/* chains.c */
const Instr *instr_unfolded(Context *cx, const Instr *instr); /* with dimensions for its flat subscripts */
const Chain *chain_of(Context *cx, const Instr *first, const Instr *second); /* NULL if they make none */

/* pattern.c */
const Buffer *instr_result(Context *cx, const Instr *instr); /* the one operand that it writes, or NULL */
const char *patterns_read(Context *cx, const Instr *instr, const Chain *chain,
                          PatternList *patterns);                 /* NULL, or why it is no layer */
bool load_spans_result(const Formula *formula, const Expr *load); /* it is another element for each result */

/* values.c. The instruction's result is `part + result_offset`. */
typedef struct Match {
    const Pattern *pattern;
    bool pads;                /* the instruction does the padding */
    Substitution values;      /* the pattern's loads, but for the factors' elements, as the subject's expressions */
    int64_t offsets[RESULTS]; /* added to each factor's elements, to bring them into the operand's type */
    int64_t difference;       /* of the instruction's data factor from the layer's */
    const Expr *padding;      /* the element that a copy of the data is padded with, or NULL */
    const Expr *zero_weight;  /* the element that makes a term 0, or NULL */
    const Expr *total;        /* stands for the instruction's reduction */
    const Expr *correction;   /* NULL, or a load of what `difference` takes from the sum */
    const Expr *epilogue;     /* the subject's value, over those two */
    const Expr *part;         /* of the epilogue */
    int64_t result_offset;
    bool is_table; /* the instruction looks its one byte up in a table, which is made from the part */
    ExprList data; /* the loads in `part` that are no parameters */
} Match;
typedef Vec(Match) MatchList;

MatchList matches_find(Mapper *mapper, const Pattern *pattern, bool pads);                  /* the largest part first */
const Expr *match_element(Context *cx, const Match *match, Role role, const Expr *element); /* as the operand has it */
bool match_prove_epilogue(Mapper *mapper, const Match *match, const Numbers *sizes);

/* equations.c: binds the loads in `pattern` so that it may equal `subject`, and says what differs in form, if anything.
 * The forms are loose, and `data` is what stands on both sides for the same. */
typedef struct Equations {
    Context *cx;
    const Pattern *pattern;
    Substitution sides;
    Substitution *bound;
} Equations;
const char *equations_pair(Equations *equations, const Expr *pattern, const Expr *subject, ExprList data);
void equations_solve(Equations *equations);

/* ways.c. Some of the subject's axes run as one, in tiles. Some of the pattern's are the digits of a tile's index. */
typedef struct SubjectAxis {
    const Expr *var;
    int64_t extent;
    Direction direction;
} SubjectAxis;
typedef Vec(SubjectAxis) SubjectAxes;

typedef struct Group {
    SubjectAxes axes;
    int64_t total;
    IntList digits; /* outermost first */
    int main_digit; /* that takes up what the others leave; -1 without digits */
    bool reduces, may_cut, may_pad;
    bool accumulates; /* its tiles add to the same sums in the device, which are finished after the last */
    bool is_single;   /* an operand has one value for a tile, so each has one valid element */
    int slide;        /* of which it is the position or the taps; else -1 */
} Group;

/* What one of the pattern's windows runs over. */
typedef struct Slide {
    int dimension;       /* of the subject's data; -1 if the window is spare, and its axes are digits like any */
    int positions, taps; /* groups; a spare window has no positions, and may have no taps, of its own */
    int64_t stride, dilation, begin, extent;
    bool is_plain;  /* no other variable is in its subscript */
    bool is_padded; /* by the instruction */
} Slide;

typedef struct OperandUse {
    const Expr *access, *value; /* the pattern's load, and what it must find there or where its result goes */
    const Expr *source;         /* NULL unless that is an element of the kernel as it is */
    const Expr *position, *source_position;
    Role role;            /* ROLE_COUNT for a parameter */
    uint32_t varies, has; /* the groups that the value depends on, and that the access has digits of */
    bool is_constant;
} OperandUse;

typedef struct Way {
    const Match *match;
    Vec(Group) groups;
    Slide slides[MAX_WINDOWS];
    Vec(OperandUse) uses;
    const Expr *element; /* the data's */
    const Expr *result;  /* the subject's target, or a buffer for the part, over the subject's own axes */
    int64_t longest[MAX_LAYER_AXES];
} Way;
typedef Vec(Way) WayList;

WayList ways_find(Mapper *mapper, const Match *match);

/* sizes.c. A span is tiles of a group that are alike; a site is the calls for one span of each group. */
typedef struct TileSpan {
    int64_t first, count;
    int64_t step, valid; /* the length of a whole tile, and how much of these is within the layer */
    int64_t main_length;
    int64_t before,
        rows;        /* of a slide's positions: the padding that the instruction adds, and the data that it reads */
    bool is_clipped; /* it adds padding after them too */
} TileSpan;

typedef struct CallSite {
    TileSpan spans[MAX_GROUPS];
    int64_t lengths[MAX_LAYER_AXES];
    int64_t shifts[MAX_LAYER_AXES]; /* the taps before the layer's first, which get weights of 0 */
    Numbers sizes;
    bool is_copied[MAX_USES];
    int64_t runs[MAX_USES]; /* of elements that lie side by side in both the operand and its source */
} CallSite;

int64_t axis_least_length(const Way *way, int axis, int64_t wanted); /* that `where` allows by itself; or 0 */
bool site_solve(Mapper *mapper, const Way *way, CallSite *site);
void sizes_solve_strides(const Pattern *pattern, Numbers *numbers, const Buffer *operand,
                         const int64_t strides[MAX_RANK]);
bool sizes_finish(Mapper *mapper, const Way *way, Numbers *numbers, bool with_strides);
const Expr *sizes_broken_condition(const Pattern *pattern, const Numbers *numbers); /* NULL if there is none yet */

/* places.c */
bool site_place(Mapper *mapper, const Way *way, CallSite *site, bool copies_all);
bool site_pads(const Way *way, const CallSite *site,
               uint32_t groups);                                /* a tile of one of these is longer than is valid */
int64_t site_span(const CallSite *site, const Buffer *operand); /* in elements */

/* tiles.c */
typedef struct Plan {
    const Way *way;
    Vec(CallSite) sites;
    bool reverses; /* the order of the loops over tiles */
    LayerCost cost;
} Plan;

bool plan_find(Mapper *mapper, const Way *way, double cycles_to_beat, bool copies_all, Plan *plan);
int plan_group_at(const Plan *plan, int depth); /* of its loops */
double expr_work(const Expr *expr);

/* prove.c */
bool site_prove(Mapper *mapper, const Way *way, const CallSite *site);

/* The subject's axes of a group at this index within the tile. */
void group_place(Context *cx, const Group *group, const TileSpan *span, const Expr *tile, const Expr *index,
                 Substitution *axes);
const Expr *group_index(Context *cx, const Way *way, const CallSite *site, const Group *group); /* from its digits */

/* moves.c and calls.c */
const Transfer *transfer_of(Mapper *mapper, const Device *device, const Buffer *operand,
                            bool stores);                                  /* NULL if there is none */
const Stmt *plan_statements(Mapper *mapper, const Plan *plan, Map *names); /* NULL if a tile cannot be moved */

#endif
