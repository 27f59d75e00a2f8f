/* LOAD and STORE. */
#include "machine.h"

enum {
    NO_OP_CYCLES = 2,
    INP_BITS = 1 << VTA_LOG_INP_WIDTH,
    WGT_BITS = 1 << VTA_LOG_WGT_WIDTH,
    ACC_BITS = 1 << VTA_LOG_ACC_WIDTH
};

static const struct {
    const char *name;
    uint32_t depth;
    bool pads;
} memory_facts[] = {
    [VTA_MEM_ID_UOP] = {"UOP", VTA_UOP_DEPTH, false}, [VTA_MEM_ID_WGT] = {"WGT", WGT_DEPTH, false},
    [VTA_MEM_ID_INP] = {"INP", INP_DEPTH, true},      [VTA_MEM_ID_ACC] = {"ACC", ACC_DEPTH, true},
    [VTA_MEM_ID_OUT] = {"OUT", ACC_DEPTH, false},
};

/* Lanes narrower than a byte fill it from the low end. */
static inline int32_t lane_of(const uint8_t *element, int lane, int bits)
{
    return sign_extend((uint32_t)little_endian(element + lane * bits / 8, (bits + 7) / 8) >> lane * bits % 8, bits);
}

static void load_element(uint32_t memory, uint32_t index, const uint8_t *element)
{
    Memories *memories = &vta_memories;
    if (memory == VTA_MEM_ID_UOP) {
        vta_walk_uop(&(VtaWalk){.action = VTA_UNPACK, .words = {little_endian(element, VTA_UOP_BYTES)}},
                     &memories->uop[index]);
        memories->uop_loaded[index] = true;
    } else if (memory == VTA_MEM_ID_WGT) {
        vta_access(&memories->wgt_history[index], true, "WGT", index);
        for (int lane = 0; lane < VTA_BLOCK * VTA_BLOCK; lane++)
            memories->wgt[index][lane] = (Lane)lane_of(element, lane, WGT_BITS);
    } else if (memory == VTA_MEM_ID_INP) {
        vta_access(&memories->inp_history[index], true, "INP", index);
        for (int lane = 0; lane < TILE_LANES; lane++)
            memories->inp[index][lane] = (Lane)lane_of(element, lane, INP_BITS);
    } else {
        vta_access(&memories->acc_history[index], true, "ACC", index);
        for (int lane = 0; lane < TILE_LANES; lane++)
            memories->acc[index][lane] = lane_of(element, lane, ACC_BITS);
        memories->out_matches_acc[index] = false;
    }
}

static void store_element(uint32_t index, uint8_t *element)
{
    vta_access(&vta_memories.acc_history[index], false, "ACC", index);
    if (!vta_memories.out_matches_acc[index])
        vta_fault("OUT[%" PRIu32 "] holds no result: on hardware, the last write before a STORE must be a GEMM without "
                  "reset or an ALU operation (ADD 0 will do); or a token is missing",
                  index);
    memset(element, 0, vta_element_bytes(VTA_MEM_ID_OUT));
    for (int lane = 0; lane < TILE_LANES; lane++) {
        uint32_t low_bits = (uint32_t)vta_memories.acc[index][lane] & UINT32_MAX >> (32 - INP_BITS);
        for (int bit = 0; bit < INP_BITS; bit += 8)
            element[(lane * INP_BITS + bit) / 8] |= (uint8_t)(low_bits >> bit << lane * INP_BITS % 8);
    }
}

static uint32_t load_padding(uint32_t memory, uint32_t index, uint32_t count)
{
    static const uint8_t zeros[1 << VTA_LOG_ACC_BYTES];
    while (count--)
        load_element(memory, index++, zeros);
    return index;
}

static uint32_t padded_width(const VtaTransfer *transfer)
{
    return transfer->pad_left + transfer->x_size + transfer->pad_right;
}

static uint64_t padded_size(const VtaTransfer *transfer)
{
    return (uint64_t)padded_width(transfer) * (transfer->pad_top + transfer->y_size + transfer->pad_bottom);
}

static bool is_padded(const VtaTransfer *transfer)
{
    return transfer->pad_top || transfer->pad_bottom || transfer->pad_left || transfer->pad_right;
}

static void check_transfer(const VtaTransfer *transfer, bool is_store)
{
    if (!transfer->x_size || !transfer->y_size)
        vta_fault("x_size and y_size must be at least 1, except in a no-op, where every size and pad is 0");
    if (transfer->memory == VTA_MEM_ID_ACC_8BIT)
        vta_fault("the Xilinx and Chisel designs cannot load ACC_8BIT");
    if (transfer->memory > VTA_MEM_ID_OUT || (transfer->memory == VTA_MEM_ID_OUT) != is_store)
        vta_fault("it cannot name memory %" PRIu32, transfer->memory);
    const char *name = memory_facts[transfer->memory].name;
    if (is_padded(transfer) && !memory_facts[transfer->memory].pads)
        vta_fault("hardware pads only INP and ACC, not %s", name);
    if (transfer->memory == VTA_MEM_ID_UOP && transfer->y_size != 1)
        vta_fault("hardware loads only one row of UOP");
    uint64_t end = transfer->sram_base + padded_size(transfer);
    if (end > memory_facts[transfer->memory].depth)
        vta_fault("it uses elements %" PRIu32 " to %" PRIu64 " of %s, which has %" PRIu32, transfer->sram_base, end - 1,
                  name, memory_facts[transfer->memory].depth);
}

uint64_t vta_run_transfer(const VtaTransfer *transfer, bool is_store, uint64_t start)
{
    if (!transfer->x_size && !transfer->y_size && !is_padded(transfer))
        return NO_OP_CYCLES;
    check_transfer(transfer, is_store);
    uint32_t memory = transfer->memory;
    uint64_t element_bytes = vta_element_bytes(memory), row_bytes = transfer->x_size * element_bytes;

    uint32_t index = load_padding(memory, transfer->sram_base, transfer->pad_top * padded_width(transfer));
    for (uint64_t y = 0; y < transfer->y_size; y++) {
        uint8_t *row =
            vta_dram_access((transfer->dram_base + y * transfer->x_stride) * element_bytes, row_bytes, is_store);
        index = load_padding(memory, index, transfer->pad_left);
        for (uint64_t offset = 0; offset < row_bytes; offset += element_bytes) {
            if (is_store)
                store_element(index++, row + offset);
            else
                load_element(memory, index++, row + offset);
        }
        index = load_padding(memory, index, transfer->pad_right);
    }
    load_padding(memory, index, transfer->pad_bottom * padded_width(transfer));

    vta_counters[COUNT_MOVED_BYTES + memory].value += transfer->y_size * row_bytes;
    uint64_t padding = padded_size(transfer) - (uint64_t)transfer->x_size * transfer->y_size;
    return vta_time_transfer(start, transfer, padding) - start;
}
