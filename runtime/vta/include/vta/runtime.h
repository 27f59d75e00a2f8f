/* VTA's runtime C ABI, which generated code calls. Link either the runtime that is on your board, or the files of
 * runtime/ with one driver: those of simulator/ or of pynq/.
 *
 * Calls only record instructions; VTASynchronize runs them. Offsets, sizes and strides count a memory's elements. */
#ifndef TENON_VTA_RUNTIME_H
#define TENON_VTA_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { VTA_MEM_ID_UOP, VTA_MEM_ID_WGT, VTA_MEM_ID_INP, VTA_MEM_ID_ACC, VTA_MEM_ID_OUT, VTA_MEM_ID_ACC_8BIT };
enum { VTA_ALU_OPCODE_MIN, VTA_ALU_OPCODE_MAX, VTA_ALU_OPCODE_ADD, VTA_ALU_OPCODE_SHR, VTA_ALU_OPCODE_MUL };
enum { VTA_MEMCPY_H2D = 1, VTA_MEMCPY_D2H = 2, VTA_MEMCPY_D2D = 3 };
enum {
    VTA_DEBUG_DUMP_INSN = 2,
    VTA_DEBUG_DUMP_UOP = 4,
    VTA_DEBUG_SKIP_READ_BARRIER = 8,
    VTA_DEBUG_SKIP_WRITE_BARRIER = 16,
    VTA_DEBUG_FORCE_SERIAL = 32
};

typedef void *VTACommandHandle;

VTACommandHandle VTATLSCommandHandle(void); /* one for the process; not thread-safe */
void VTARuntimeShutdown(void);
void VTASetDebugMode(VTACommandHandle cmd, int flags);

/* A buffer is a handle, not a pointer to its data. */
void *VTABufferAlloc(size_t bytes);
void VTABufferFree(void *buffer);
void VTABufferCopy(const void *from, size_t from_offset, void *to, size_t to_offset, size_t bytes, int kind);
void *VTABufferCPUPtr(VTACommandHandle cmd, void *buffer); /* anything but a handle comes back unchanged */

/* For data reached through VTABufferCPUPtr: the first before VTA reads it, the second after VTA has written it. */
void VTAReadBarrier(VTACommandHandle cmd, void *buffer, uint32_t elem_bits, uint32_t start, uint32_t extent);
void VTAWriteBarrier(VTACommandHandle cmd, void *buffer, uint32_t elem_bits, uint32_t start, uint32_t extent);

void VTALoadBuffer2D(VTACommandHandle cmd, void *buffer, uint32_t elem_offset, uint32_t x_size, uint32_t y_size,
                     uint32_t x_stride, uint32_t x_pad_before, uint32_t y_pad_before, uint32_t x_pad_after,
                     uint32_t y_pad_after, uint32_t sram_index, uint32_t memory);
void VTAStoreBuffer2D(VTACommandHandle cmd, uint32_t sram_index, uint32_t memory, void *buffer, uint32_t elem_offset,
                      uint32_t x_size, uint32_t y_size, uint32_t x_stride);

/* `*slot` is static, and NULL at first. `record` is called once for each signature, which is no bytes or one `int` in
 * 0..98, and describes the kernel with the three functions below. */
int VTAPushGEMMOp(void **slot, int (*record)(void *), void *signature, int signature_bytes);
int VTAPushALUOp(void **slot, int (*record)(void *), void *signature, int signature_bytes);
void VTAUopLoopBegin(uint32_t extent, uint32_t dst_factor, uint32_t src_factor, uint32_t wgt_factor);
void VTAUopLoopEnd(void);
void VTAUopPush(uint32_t mode, uint32_t reset, uint32_t dst, uint32_t src, uint32_t wgt, uint32_t alu_opcode,
                uint32_t use_imm, int32_t imm);

/* Tokens between neighbouring stages: 1 load, 2 compute, 3 store. */
int VTADepPush(VTACommandHandle cmd, int from, int to);
int VTADepPop(VTACommandHandle cmd, int from, int to);

void VTASynchronize(VTACommandHandle cmd, uint32_t wait_cycles);

/* Not of the ABI, and only in this runtime. It is an error if instructions are recorded and have not run; and if the
 * runtime was compiled for another LOG_BATCH, LOG_BLOCK, LOG_{UOP,INP,WGT,ACC}_BUFF_SIZE or HW_VERSION than these. */
void vta_runtime_expect_idle(void);
void vta_runtime_expect_design(const int design[7]);

/* Nor are these, which are for a caller that issues the same streams again and again. It rewinds before the first, with
 * `*state` NULL at first, and ends each with vta_runtime_run_next in place of VTASynchronize. If either returns 1,
 * the next stream has been kept, and the caller must leave out its calls. */
int vta_runtime_rewind(void **state);
int vta_runtime_run_next(void *state);
void vta_runtime_forget(void *state);

#ifdef __cplusplus
}
#endif

#endif
