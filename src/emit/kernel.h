/* Lowered kernels as C functions, for one file. */
#ifndef TENON_EMIT_KERNEL_H
#define TENON_EMIT_KERNEL_H

#include "base/text.h"
#include "lower/lower.h"

typedef struct CFile CFile;

bool c_is_keyword(const char *name); /* or a macro that is as common */

CFile *cfile_begin(Context *cx, const LowerOptions *options);

/* A valid C name like `wanted` that nothing else at this file's scope has. */
const char *cfile_claim_name(CFile *file, const char *wanted);

/* Call this before any kernel, to have the accelerator's calls carried out by their meanings. */
void cfile_simulate_device(CFile *file);

/* Likewise, to have kernels leave out the calls that the device's runtime replays. */
void cfile_replay_device(CFile *file);

/* For use outside kernels: C for the start of the device's part of main memory, and a call of one of its controls. */
const char *cfile_device_pointer(CFile *file);
void cfile_write_control(CFile *file, Text *text, const char *name, int64_t first, int64_t second);

/* Call this first for each parameter or planned buffer that shares bytes with another: it will not be `restrict`. */
void cfile_note_overlap(CFile *file, const Buffer *buffer);

/* Likewise for a parameter that is a constant, and so aligned as the target says, in every call. */
void cfile_note_constant(CFile *file, const Buffer *param);

/* Adds `static void NAME(const T *input, ..., T *output, ...)` and returns NAME. Then come a parameter for each of
 * `lower_planned_buffers`, and `uint8_t *scratch` if `lower_scratch_bytes` is not 0, and one for each of
 * `proc_open_sizes`. `comment` is whole lines of C. */
const char *emit_kernel(CFile *file, const Proc *lowered, const char *comment);

/* The includes, the helpers that the kernels use, the thread pool if they need it, and the kernels. */
const char *cfile_text(CFile *file);
const char *cfile_kernels_text(const CFile *file); /* the kernels alone */
bool cfile_uses_threads(const CFile *file);

#endif
