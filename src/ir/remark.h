/* What the passes considered for a layer, and why they did not use it. `show`, `bench` and `report` print these. */
#ifndef TENON_IR_REMARK_H
#define TENON_IR_REMARK_H

#include "base/vec.h"

typedef enum RemarkKind {
    REMARK_ACCELERATOR,
    REMARK_INSTRUCTION,
    REMARK_FORM, /* a faster way to compute the layer: an algorithm, a layout, a rule */
    REMARK_VECTORS,
} RemarkKind;

/* It prints as "used: SUBJECT" or "not used: SUBJECT: WHY NOT". */
typedef struct Remark {
    RemarkKind kind;
    const char *subject; /* "dot4_i8", "Winograd's algorithm", "vectors for the loop j" */
    const char *why_not; /* NULL if it is used; else the one difference that ruled it out. Only its first line counts */
    const char *stage;   /* NULL if it is about the whole layer */
} Remark;
typedef Vec(Remark) RemarkList;

/* A list has one remark on a subject and stage: that it is used, or else the first reason against it. */
void remarks_add(Context *cx, RemarkList *remarks, Remark remark);
void remarks_add_all(Context *cx, RemarkList *remarks, RemarkList more);

#define REMARK_THE_ACCELERATOR "the accelerator"
Remark remark_on_accelerator(const char *why_not);
const char *remarks_why_on_cpu(RemarkList remarks); /* NULL, unless there is an accelerator and no stage uses it */

const char *remark_kind_name(RemarkKind kind);

/* A line for what is used, and one for each reason. */
NameList remarks_lines(Context *cx, RemarkList remarks);

#endif
