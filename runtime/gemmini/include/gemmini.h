/* Gemmini's instructions, under the names and with the arguments of its own library's macros. On RV64 each is a RoCC
 * instruction; elsewhere, or with -DGEMMINI_SIMULATED, it goes to the simulator: compile the files of simulator/ too.
 *
 * Put this folder's parent on the include path. `tenon build` writes the design's gemmini_params.h beside this
 * file; -DGEMMINI_PARAMS='"PATH"' names another. */
#ifndef TENON_GEMMINI_H
#define TENON_GEMMINI_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef GEMMINI_PARAMS
#include GEMMINI_PARAMS
#else
#include "include/gemmini_params.h"
#endif

#define GARBAGE_ADDR UINT32_MAX
#define OUTPUT_STATIONARY 0
#define WEIGHT_STATIONARY 1
#define NO_ACTIVATION 0
#define RELU 1

enum GemminiFunct {
    GEMMINI_CONFIG = 0,
    GEMMINI_MVIN2 = 1,
    GEMMINI_MVIN = 2,
    GEMMINI_MVOUT = 3,
    GEMMINI_COMPUTE_PRELOADED = 4,
    GEMMINI_COMPUTE_ACCUMULATED = 5,
    GEMMINI_PRELOAD = 6,
    GEMMINI_FLUSH = 7,
    GEMMINI_LOOP_WS = 8,
    GEMMINI_LOOP_BOUNDS = 9,
    GEMMINI_LOOP_ADDRESSES_AB = 10,
    GEMMINI_LOOP_ADDRESSES_DC = 11,
    GEMMINI_LOOP_STRIDES_AB = 12,
    GEMMINI_LOOP_STRIDES_DC = 13,
    GEMMINI_MVIN3 = 14,
    GEMMINI_LOOP_CONV_WS = 15,
    GEMMINI_LOOP_CONV_SETTINGS = 16 /* the first of six */
};

enum GemminiConfigKind { GEMMINI_CONFIG_EX, GEMMINI_CONFIG_LD, GEMMINI_CONFIG_ST };

#if defined(__riscv) && __riscv_xlen == 64 && (!defined(GEMMINI_SIMULATED) || defined(TENON_REPLAY))
#define GEMMINI_OPCODE (XCUSTOM_ACC == 0 ? 0x0b : XCUSTOM_ACC == 1 ? 0x2b : XCUSTOM_ACC == 2 ? 0x5b : 0x7b)
#define gemmini_issue(funct, rs1, rs2)                                                             \
    __asm__ volatile(".insn r %0, 3, %1, x0, %2, %3"                                               \
                     :                                                                             \
                     : "i"(GEMMINI_OPCODE), "i"(funct), "r"((uint64_t)(rs1)), "r"((uint64_t)(rs2)) \
                     : "memory")
#ifdef TENON_REPLAY /* where the CPU's instructions are counted, a fence must trap as the commands do */
#define gemmini_fence() __asm__ volatile(".insn r 0x7b, 0, 0, x0, x0, x0" ::: "memory")
#else
#define gemmini_fence() __asm__ volatile("fence" ::: "memory")
#endif
#else
void gemmini_issue(unsigned funct, uint64_t rs1, uint64_t rs2);
void gemmini_fence(void);
#endif

/* As in Gemmini's own header, a value too large for its field spills into the next, so that the simulator sees what the
 * hardware would. That goes for a negative `int` as a local address, too. */
#define GEMMINI_AT(value, bit) ((uint64_t)(value) << (bit))
#define GEMMINI_TILE(address, cols, rows) (GEMMINI_AT(rows, 48) | GEMMINI_AT(cols, 32) | (uint64_t)(address))
#define GEMMINI_MEMORY(pointer) ((uint64_t)(uintptr_t)(pointer))

static inline uint64_t gemmini_scale_field(float scale)
{
    uint32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    return GEMMINI_AT(bits, 32);
}

#define gemmini_flush(skip) gemmini_issue(GEMMINI_FLUSH, skip, 0)

#define gemmini_extended3_config_ex(dataflow, sys_act, sys_shift, sys_acc_scale, C_stride, A_stride, A_transpose, \
                                    B_transpose, set_only_strides)                                                \
    gemmini_issue(GEMMINI_CONFIG,                                                                                 \
                  GEMMINI_CONFIG_EX | GEMMINI_AT(dataflow, 2) | GEMMINI_AT(sys_act, 3) |                          \
                      GEMMINI_AT(set_only_strides, 7) | GEMMINI_AT(A_transpose, 8) | GEMMINI_AT(B_transpose, 9) | \
                      GEMMINI_AT(A_stride, 16) | gemmini_scale_field(sys_acc_scale),                              \
                  (uint64_t)(sys_shift) | GEMMINI_AT(C_stride, 48))
#define gemmini_extended_config_ex(dataflow, sys_act, sys_shift, A_stride, A_transpose, B_transpose)        \
    gemmini_extended3_config_ex(dataflow, sys_act, sys_shift, ACC_SCALE_IDENTITY, 1, A_stride, A_transpose, \
                                B_transpose, 0)
#define gemmini_config_ex(dataflow, sys_act, sys_shift) \
    gemmini_extended_config_ex(dataflow, sys_act, sys_shift, 1, 0, 0)

#define gemmini_extended5_config_ld(stride, scale, shrunk, block_mvin_stride, pixel_repeats, id)                 \
    gemmini_issue(GEMMINI_CONFIG,                                                                                \
                  GEMMINI_CONFIG_LD | GEMMINI_AT(shrunk, 2) | GEMMINI_AT(id, 3) | GEMMINI_AT(pixel_repeats, 8) | \
                      GEMMINI_AT(block_mvin_stride, 16) | gemmini_scale_field(scale),                            \
                  stride)
#define gemmini_extended4_config_ld(stride, scale, shrunk, block_mvin_stride, id) \
    gemmini_extended5_config_ld(stride, scale, shrunk, block_mvin_stride, 1, id)
#define gemmini_extended3_config_ld(stride, scale, shrunk, id) \
    gemmini_extended4_config_ld(stride, scale, shrunk, DIM, id)
#define gemmini_config_ld(stride) gemmini_extended3_config_ld(stride, MVIN_SCALE_IDENTITY, 0, 0)

#define gemmini_extended2_config_st(stride, acc_act, acc_scale, pool_stride, pool_size, pool_out_dim, porows, pocols,  \
                                    orows, ocols, upad, lpad)                                                          \
    gemmini_issue(GEMMINI_CONFIG,                                                                                      \
                  GEMMINI_CONFIG_ST | GEMMINI_AT(acc_act, 2) | GEMMINI_AT(pool_stride, 4) | GEMMINI_AT(pool_size, 6) | \
                      GEMMINI_AT(upad, 8) | GEMMINI_AT(lpad, 10) | GEMMINI_AT(pool_out_dim, 24) |                      \
                      GEMMINI_AT(porows, 32) | GEMMINI_AT(pocols, 40) | GEMMINI_AT(orows, 48) | GEMMINI_AT(ocols, 56), \
                  (uint32_t)(stride) | gemmini_scale_field(acc_scale))
#define gemmini_extended_config_st(stride, acc_act, acc_scale) \
    gemmini_extended2_config_st(stride, acc_act, acc_scale, 0, 0, 0, 0, 0, 0, 0, 0, 0)
#define gemmini_config_st(stride) gemmini_extended_config_st(stride, NO_ACTIVATION, ACC_SCALE_IDENTITY)

#define GEMMINI_MOVE(funct, memory, local, cols, rows) \
    gemmini_issue(funct, GEMMINI_MEMORY(memory), GEMMINI_TILE(local, cols, rows))
#define gemmini_extended_mvin(memory, local, cols, rows) GEMMINI_MOVE(GEMMINI_MVIN, memory, local, cols, rows)
#define gemmini_extended_mvin2(memory, local, cols, rows) GEMMINI_MOVE(GEMMINI_MVIN2, memory, local, cols, rows)
#define gemmini_extended_mvin3(memory, local, cols, rows) GEMMINI_MOVE(GEMMINI_MVIN3, memory, local, cols, rows)
#define gemmini_extended_mvout(memory, local, cols, rows) GEMMINI_MOVE(GEMMINI_MVOUT, memory, local, cols, rows)
#define gemmini_mvin(memory, local) gemmini_extended_mvin(memory, local, DIM, DIM)
#define gemmini_mvout(memory, local) gemmini_extended_mvout(memory, local, DIM, DIM)

#define gemmini_extended_preload(BD, C, BD_cols, BD_rows, C_cols, C_rows) \
    gemmini_issue(GEMMINI_PRELOAD, GEMMINI_TILE(BD, BD_cols, BD_rows), GEMMINI_TILE(C, C_cols, C_rows))
#define gemmini_extended_compute_preloaded(A, BD, A_cols, A_rows, BD_cols, BD_rows) \
    gemmini_issue(GEMMINI_COMPUTE_PRELOADED, GEMMINI_TILE(A, A_cols, A_rows), GEMMINI_TILE(BD, BD_cols, BD_rows))
#define gemmini_extended_compute_accumulated(A, BD, A_cols, A_rows, BD_cols, BD_rows) \
    gemmini_issue(GEMMINI_COMPUTE_ACCUMULATED, GEMMINI_TILE(A, A_cols, A_rows), GEMMINI_TILE(BD, BD_cols, BD_rows))
#define gemmini_preload(BD, C) gemmini_extended_preload(BD, C, DIM, DIM, DIM, DIM)
#define gemmini_compute_preloaded(A, BD) gemmini_extended_compute_preloaded(A, BD, DIM, DIM, DIM, DIM)
#define gemmini_compute_accumulated(A, BD) gemmini_extended_compute_accumulated(A, BD, DIM, DIM, DIM, DIM)

#define gemmini_loop_ws(I, J, K, pad_I, pad_J, pad_K, A, B, D, C, A_stride, B_stride, D_stride, C_stride, A_transpose, \
                        B_transpose, full_C, low_D, ex_accumulate, act, a_spad_id, b_spad_id, is_resadd)               \
    do {                                                                                                               \
        gemmini_issue(GEMMINI_LOOP_BOUNDS, GEMMINI_AT(pad_I, 0) | GEMMINI_AT(pad_J, 16) | GEMMINI_AT(pad_K, 32),       \
                      GEMMINI_AT(I, 0) | GEMMINI_AT(J, 16) | GEMMINI_AT(K, 32));                                       \
        gemmini_issue(GEMMINI_LOOP_ADDRESSES_AB, GEMMINI_MEMORY(A), GEMMINI_MEMORY(B));                                \
        gemmini_issue(GEMMINI_LOOP_ADDRESSES_DC, GEMMINI_MEMORY(D), GEMMINI_MEMORY(C));                                \
        gemmini_issue(GEMMINI_LOOP_STRIDES_AB, A_stride, B_stride);                                                    \
        gemmini_issue(GEMMINI_LOOP_STRIDES_DC, D_stride, C_stride);                                                    \
        gemmini_issue(GEMMINI_LOOP_WS,                                                                                 \
                      GEMMINI_AT(ex_accumulate, 0) | GEMMINI_AT(full_C, 1) | GEMMINI_AT(low_D, 2) |                    \
                          GEMMINI_AT(act, 8) | GEMMINI_AT(b_spad_id, 16) | GEMMINI_AT(a_spad_id, 18),                  \
                      GEMMINI_AT(A_transpose, 0) | GEMMINI_AT(B_transpose, 1) | GEMMINI_AT(is_resadd, 2));             \
    } while (0)

#define GEMMINI_QUARTERS(a, b, c, d) (GEMMINI_AT(a, 0) | GEMMINI_AT(b, 16) | GEMMINI_AT(c, 32) | GEMMINI_AT(d, 48))
#define gemmini_loop_conv_ws(batch_size, in_row_dim, in_col_dim, in_channels, out_channels, out_row_dim, out_col_dim,  \
                             pool_out_row_dim, pool_out_col_dim, stride, padding, kernel_dim, kernel_dilation,         \
                             pool_size, pool_stride, pool_padding, batches, porows, pocols, pochs, krows, kcols, kchs, \
                             lpad, rpad, upad, dpad, plpad, prpad, pupad, pdpad, orows, ocols, weights, output, bias,  \
                             input, no_bias, no_pool, downsample, wrot180, input_dilated, activation,                  \
                             trans_output_1203, trans_weight_1203, trans_weight_0132, trans_input_3120,                \
                             max_pixels_per_row, in_stride, weight_stride, out_stride, dw, a_spad_id, b_spad_id)       \
    do {                                                                                                               \
        gemmini_issue(GEMMINI_LOOP_CONV_SETTINGS, GEMMINI_QUARTERS(batch_size, in_row_dim, in_channels, out_channels), \
                      GEMMINI_QUARTERS(out_row_dim, pool_out_row_dim, out_col_dim, stride) | GEMMINI_AT(padding, 56)); \
        gemmini_issue(GEMMINI_LOOP_CONV_SETTINGS + 1,                                                                  \
                      GEMMINI_QUARTERS(pool_padding, pool_size, pool_out_col_dim, kernel_dim) |                        \
                          GEMMINI_AT(pool_stride, 8),                                                                  \
                      GEMMINI_QUARTERS(pochs, pocols, porows, batches));                                               \
        gemmini_issue(GEMMINI_LOOP_CONV_SETTINGS + 2, GEMMINI_QUARTERS(lpad, kchs, kcols, krows),                      \
                      GEMMINI_QUARTERS(in_col_dim, plpad, upad, rpad) | GEMMINI_AT(dpad, 24));                         \
        gemmini_issue(GEMMINI_LOOP_CONV_SETTINGS + 3,                                                                  \
                      GEMMINI_QUARTERS(kernel_dilation, 0, prpad, orows) | GEMMINI_AT(pdpad, 10) |                     \
                          GEMMINI_AT(pupad, 21),                                                                       \
                      GEMMINI_QUARTERS(ocols, out_stride, weight_stride, in_stride));                                  \
        gemmini_issue(GEMMINI_LOOP_CONV_SETTINGS + 4, GEMMINI_MEMORY(weights), GEMMINI_MEMORY(output));                \
        gemmini_issue(GEMMINI_LOOP_CONV_SETTINGS + 5, GEMMINI_MEMORY(bias), GEMMINI_MEMORY(input));                    \
        gemmini_issue(GEMMINI_LOOP_CONV_WS,                                                                            \
                      GEMMINI_AT(no_bias, 0) | GEMMINI_AT(wrot180, 1) | GEMMINI_AT(trans_output_1203, 2) |             \
                          GEMMINI_AT(trans_weight_1203, 3) | GEMMINI_AT(trans_weight_0132, 4) |                        \
                          GEMMINI_AT(trans_input_3120, 5) | GEMMINI_AT(dw, 6) | GEMMINI_AT(max_pixels_per_row, 8) |    \
                          GEMMINI_AT(b_spad_id, 16) | GEMMINI_AT(a_spad_id, 18),                                       \
                      GEMMINI_AT(no_pool, 0) | GEMMINI_AT(downsample, 1) | GEMMINI_AT(input_dilated, 2) |              \
                          GEMMINI_AT(activation, 3));                                                                  \
    } while (0)

#endif
