/* Quick tests that rule an instruction out for a store, so that the unifier, which is slow to fail, need not. */
#ifndef TENON_SCHEDULE_SCREEN_H
#define TENON_SCHEDULE_SCREEN_H

#include "ir/stmt.h"

enum { MAX_SIDES = 12 };

bool instr_has_other_operations(Context *cx, const Instr *instr, const Stmt *store);

/* How each loop steps through the target, and through the one other tensor if there is just one. */
typedef struct Strides {
    int count;
    int64_t strides[MAX_SIDES][2]; /* -1 if unknown, or free */
    int sources;                   /* the tensors that it reads. Of several, that one is the one on the device */
    bool moves_others[MAX_SIDES];
} Strides;

Strides strides_of(Context *cx, const Stmt *store, const Expr *const *vars, int count);
Strides strides_of_instr(Context *cx, const Instr *instr); /* none, unless it is loops around one store */

/* For a box with these many iterations of each loop. */
bool strides_may_fit(const Strides *own, const Strides *wanted, const int64_t *sides);

#endif
