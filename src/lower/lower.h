/* From a scheduled kernel to one that maps line by line onto C. The result is still a procedure with the same
 * parameters' bytes, which prints, parses back and runs in the interpreter. */
#ifndef TENON_LOWER_LOWER_H
#define TENON_LOWER_LOWER_H

#include "ir/remark.h"
#include "target/target.h"

typedef struct LowerOptions {
    const Target *target;
    int threads;
    bool strict_fp;
    RemarkList *remarks; /* where to say what stays scalar; may be NULL */
} LowerOptions;

/* A lowered kernel's buffers in the workspace that are declared outside all loops. Its caller finds them places. */
BufferList lower_planned_buffers(Context *cx, const Proc *lowered);
int64_t lower_alignment_bytes(const Target *target, const Buffer *buffer); /* in the workspace */

/* The others are in the kernel's scratch: `shared_bytes`, then `thread_bytes` for each thread. The offset of a buffer
 * that is declared inside a parallel loop counts from the start of its thread's part. */
typedef struct ScratchLayout {
    int64_t shared_bytes, thread_bytes, alignment_bytes;
} ScratchLayout;

ScratchLayout lower_scratch_layout(const Proc *lowered, const Target *target);
int64_t lower_scratch_bytes(const Proc *lowered, const LowerOptions *options);

#endif
