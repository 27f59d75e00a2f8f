/* A VTA design. Each number of its vta_config.json is the macro of that name after VTA_, as VTA's own
 * `vta_config.py --defs` spells them. `tenon build` writes them to vta_params.h. The rest are the stock design's. */
#ifndef TENON_VTA_CONFIG_H
#define TENON_VTA_CONFIG_H

#include "vta_params.h"

#ifndef VTA_LOG_INP_WIDTH
#define VTA_LOG_INP_WIDTH 3
#endif
#ifndef VTA_LOG_WGT_WIDTH
#define VTA_LOG_WGT_WIDTH 3
#endif
#ifndef VTA_LOG_ACC_WIDTH
#define VTA_LOG_ACC_WIDTH 5
#endif
#ifndef VTA_LOG_BATCH
#define VTA_LOG_BATCH 0
#endif
#ifndef VTA_LOG_BLOCK
#define VTA_LOG_BLOCK 4
#endif
#ifndef VTA_LOG_UOP_BUFF_SIZE
#define VTA_LOG_UOP_BUFF_SIZE 15
#endif
#ifndef VTA_LOG_INP_BUFF_SIZE
#define VTA_LOG_INP_BUFF_SIZE 15
#endif
#ifndef VTA_LOG_WGT_BUFF_SIZE
#define VTA_LOG_WGT_BUFF_SIZE 18
#endif
#ifndef VTA_LOG_ACC_BUFF_SIZE
#define VTA_LOG_ACC_BUFF_SIZE 17
#endif

/* These follow from TARGET and HW_VER. */
#ifndef VTA_LOG_BUS_WIDTH
#define VTA_LOG_BUS_WIDTH 6 /* 7 for ultra96 and zcu104 */
#endif
#ifndef VTA_UOP_DEPTH
#define VTA_UOP_DEPTH (1 << VTA_LOG_UOP_DEPTH) /* 2048 for de10nano and tsim, whatever the buffer's size */
#endif
#ifndef VTA_BOARD_ADDRESS
#define VTA_BOARD_ADDRESS 0x43C00000 /* of the registers; 0 unless the board is a PYNQ, an Ultra96 or a ZCU104 */
#endif
#ifndef VTA_HW_VERSION
#define VTA_HW_VERSION 2 /* the last part of HW_VER: 0.0.1 has another encoding */
#endif

#define VTA_BATCH (1 << VTA_LOG_BATCH)
#define VTA_BLOCK (1 << VTA_LOG_BLOCK)

/* The bytes of an element, and the number of elements, of each memory. */
#define VTA_LOG_INP_BYTES (VTA_LOG_BATCH + VTA_LOG_BLOCK + VTA_LOG_INP_WIDTH - 3)
#define VTA_LOG_WGT_BYTES (2 * VTA_LOG_BLOCK + VTA_LOG_WGT_WIDTH - 3)
#define VTA_LOG_ACC_BYTES (VTA_LOG_BATCH + VTA_LOG_BLOCK + VTA_LOG_ACC_WIDTH - 3)
#define VTA_LOG_UOP_DEPTH (VTA_LOG_UOP_BUFF_SIZE - 2)
#define VTA_LOG_INP_DEPTH (VTA_LOG_INP_BUFF_SIZE - VTA_LOG_INP_BYTES)
#define VTA_LOG_WGT_DEPTH (VTA_LOG_WGT_BUFF_SIZE - VTA_LOG_WGT_BYTES)
#define VTA_LOG_ACC_DEPTH (VTA_LOG_ACC_BUFF_SIZE - VTA_LOG_ACC_BYTES)
#define VTA_LOG_SRC_DEPTH (VTA_LOG_ACC_DEPTH > VTA_LOG_INP_DEPTH ? VTA_LOG_ACC_DEPTH : VTA_LOG_INP_DEPTH)

#if VTA_LOG_INP_BYTES < 0 || VTA_LOG_WGT_BYTES < 0 || VTA_LOG_ACC_WIDTH > 5 || VTA_LOG_ACC_WIDTH < VTA_LOG_INP_WIDTH
#error "VTA: an element must be whole bytes, and LOG_ACC_WIDTH from LOG_INP_WIDTH to 5"
#elif VTA_LOG_UOP_DEPTH < 0 || VTA_LOG_INP_DEPTH < 0 || VTA_LOG_WGT_DEPTH < 0 || VTA_LOG_ACC_DEPTH < 0
#error "VTA: each LOG_*_BUFF_SIZE must hold at least one element"
#elif VTA_LOG_UOP_DEPTH > 13
#error "VTA: LOG_UOP_BUFF_SIZE is more than 15, which an instruction cannot address"
#elif VTA_LOG_ACC_DEPTH > 11
#error "VTA: LOG_ACC_BUFF_SIZE gives more than 2048 elements, which an instruction cannot address"
#elif VTA_LOG_ACC_DEPTH + VTA_LOG_SRC_DEPTH + VTA_LOG_WGT_DEPTH > 32
#error "VTA: LOG_ACC_BUFF_SIZE, LOG_INP_BUFF_SIZE and LOG_WGT_BUFF_SIZE need more than a micro-op's 32 bits"
#elif VTA_HW_VERSION == 1 && VTA_LOG_ACC_DEPTH + VTA_LOG_INP_DEPTH > 22
#error "VTA: LOG_ACC_BUFF_SIZE and LOG_INP_BUFF_SIZE need more bits than an ALU instruction of HW_VER 0.0.1 has"
#elif VTA_UOP_DEPTH > 1 << VTA_LOG_UOP_DEPTH
#error "VTA: VTA_UOP_DEPTH is more than LOG_UOP_BUFF_SIZE gives"
#endif

#endif
