/* GEMM and ALU, under the rules of whichever hardware design is the stricter. */
#include "machine.h"

enum { ACC_BITS = 1 << VTA_LOG_ACC_WIDTH, MOST_LEFT_SHIFT = 16, MOST_RIGHT_SHIFT = 15, ALU_CYCLES_PER_STEP = 2 };

/* The results of the last two steps, which are still in the pipeline. */
typedef struct InFlight {
    uint32_t dst[2];
} InFlight;

static void check_index(const char *memory, uint32_t index, uint32_t depth)
{
    if (index >= depth)
        vta_fault("it uses %s[%" PRIu32 "], but there are %" PRIu32 " elements", memory, index, depth);
}

static void check_settled(const InFlight *in_flight, uint32_t index)
{
    if (index == in_flight->dst[0] || index == in_flight->dst[1])
        vta_fault("it uses ACC[%" PRIu32 "] less than 3 steps after writing it, and hardware has no interlock", index);
}

static void multiply_add(int32_t *restrict sums, const Lane *restrict inputs, const Lane *restrict weights)
{
    for (int b = 0; b < VTA_BATCH; b++) {
        for (int n = 0; n < VTA_BLOCK; n++) {
            uint32_t sum = 0;
            for (int k = 0; k < VTA_BLOCK; k++) {
                Lane input = inputs[b * VTA_BLOCK + k], weight = weights[n * VTA_BLOCK + k];
                sum += sizeof(Lane) == 2 ? (uint32_t)(input * weight) : (uint32_t)input * (uint32_t)weight;
            }
            sums[b * VTA_BLOCK + n] = sign_extend((uint32_t)sums[b * VTA_BLOCK + n] + sum, ACC_BITS);
        }
    }
}

static void gemm_step(const VtaOperation *operation, VtaUop at)
{
    Memories *memories = &vta_memories;
    memories->out_matches_acc[at.dst] = !operation->reset;
    if (operation->reset) {
        memset(memories->acc[at.dst], 0, sizeof memories->acc[at.dst]);
        return;
    }
    check_index("INP", at.src, INP_DEPTH);
    check_index("WGT", at.wgt, WGT_DEPTH);
    vta_access(&memories->inp_history[at.src], false, "INP", at.src);
    vta_access(&memories->wgt_history[at.wgt], false, "WGT", at.wgt);
    multiply_add(memories->acc[at.dst], memories->inp[at.src], memories->wgt[at.wgt]);
}

static int32_t alu_lane(const VtaOperation *operation, int32_t value, int32_t operand)
{
    if (operation->alu_opcode == VTA_ALU_OPCODE_MIN)
        return value < operand ? value : operand;
    if (operation->alu_opcode == VTA_ALU_OPCODE_MAX)
        return value > operand ? value : operand;
    if (operation->alu_opcode == VTA_ALU_OPCODE_ADD)
        return (int32_t)((uint32_t)value + (uint32_t)operand);
    int least = operation->use_imm ? -MOST_LEFT_SHIFT : 0;
    if (operand < least || operand > MOST_RIGHT_SHIFT)
        vta_fault("it shifts by %" PRId32 ", and hardware agrees only on %d to %d", operand, least, MOST_RIGHT_SHIFT);
    return operand < 0 ? (int32_t)((uint32_t)value << -operand) : value >> operand;
}

static void alu_step(const VtaOperation *operation, VtaUop at, const InFlight *in_flight)
{
    Memories *memories = &vta_memories;
    if (operation->use_imm && at.src != at.dst)
        vta_fault("src is %" PRIu32 " and dst is %" PRIu32 ", but with an immediate they must be equal: the Chisel "
                  "design reads src",
                  at.src, at.dst);
    check_index("ACC", at.src, ACC_DEPTH);
    check_settled(in_flight, at.src);
    vta_access(&memories->acc_history[at.src], false, "ACC", at.src);
    for (int lane = 0; lane < TILE_LANES; lane++) {
        int32_t operand = operation->use_imm ? sign_extend(operation->imm, 16) : memories->acc[at.src][lane];
        int32_t *value = &memories->acc[at.dst][lane];
        *value = sign_extend((uint32_t)alu_lane(operation, *value, operand), ACC_BITS);
    }
    memories->out_matches_acc[at.dst] = true;
}

static void run_uops(const VtaOperation *operation, bool is_alu, uint32_t outer, uint32_t inner, InFlight *in_flight)
{
    VtaUop offset = {outer * operation->outer.dst_factor + inner * operation->inner.dst_factor,
                     outer * operation->outer.src_factor + inner * operation->inner.src_factor,
                     outer * operation->outer.wgt_factor + inner * operation->inner.wgt_factor};
    for (uint32_t index = operation->uop_begin; index < operation->uop_end; index++) {
        const VtaUop *uop = &vta_memories.uop[index];
        VtaUop at = {uop->dst + offset.dst, uop->src + offset.src, uop->wgt + offset.wgt};
        check_index("ACC", at.dst, ACC_DEPTH);
        check_settled(in_flight, at.dst);
        vta_access(&vta_memories.acc_history[at.dst], true, "ACC", at.dst);
        if (is_alu)
            alu_step(operation, at, in_flight);
        else
            gemm_step(operation, at);
        *in_flight = (InFlight){{at.dst, in_flight->dst[0]}};
    }
}

static void check_operation(const VtaOperation *operation, bool is_alu)
{
    if (!operation->outer.extent || !operation->inner.extent || operation->uop_end <= operation->uop_begin)
        vta_fault("a loop has no steps, which makes the Chisel design's counter wrap");
    check_index("UOP", operation->uop_end - 1, VTA_UOP_DEPTH);
    for (uint32_t index = operation->uop_begin; index < operation->uop_end; index++)
        if (!vta_memories.uop_loaded[index])
            vta_fault("UOP[%" PRIu32 "] has never been loaded", index);
    if (is_alu && operation->alu_opcode == VTA_ALU_OPCODE_MUL)
        vta_fault("the Xilinx and Chisel designs have no MUL");
    if (is_alu && operation->alu_opcode > VTA_ALU_OPCODE_MUL)
        vta_fault("there is no ALU opcode %" PRIu32, operation->alu_opcode);
}

uint64_t vta_run_operation(const VtaOperation *operation, bool is_alu)
{
    check_operation(operation, is_alu);
    InFlight in_flight = {{UINT32_MAX, UINT32_MAX}};
    for (uint32_t outer = 0; outer < operation->outer.extent; outer++)
        for (uint32_t inner = 0; inner < operation->inner.extent; inner++)
            run_uops(operation, is_alu, outer, inner, &in_flight);

    uint64_t steps =
        (uint64_t)operation->outer.extent * operation->inner.extent * (operation->uop_end - operation->uop_begin);
    if (is_alu) {
        vta_counters[COUNT_ALU_STEPS].value += steps;
    } else if (!operation->reset) {
        vta_counters[COUNT_GEMM_STEPS].value += steps;
        vta_counters[COUNT_MACS].value += steps * TILE_LANES * VTA_BLOCK;
    }
    return steps * (!is_alu              ? 1
                    : operation->use_imm ? VTA_IMMEDIATE_CYCLES
                                         : ALU_CYCLES_PER_STEP) +
           VTA_PIPELINE_CYCLES;
}
