/* GEMM and ALU instructions, and their micro-ops.
 *
 * A kernel's micro-ops join the stream when a run first uses them, and stay there whether or not they stay in the
 * device's buffer; so a run can use any number of kernels. The buffer fills from the bottom, and starts again when
 * full. */
#include "internal.h"

#include <stdlib.h>

enum { LARGEST_SIGNATURE = 98, MODE_GEMM = 0, MODE_ALU = 1 };

typedef struct Kernel {
    uint32_t mode;
    VtaOperation operation;
    VtaLoop loops[2];
    int loop_count, open_loops;
    uint32_t *uops, last_dst[2];
    size_t count, capacity;

    uint64_t run_number; /* of the stream that has its micro-ops, at `stream_index` */
    uint64_t filling;    /* of the buffer that has them, at `operation.uop_begin` */
    uint32_t stream_index;
} Kernel;

static Kernel *recording;

static struct {
    uint64_t run_number, filling;
    uint32_t used;
} uop_buffer;

static Kernel *recorded_kernel(const char *function)
{
    if (!recording)
        vta_fail("%s belongs in the function that VTAPushGEMMOp or VTAPushALUOp is given", function);
    return recording;
}

void VTAUopLoopBegin(uint32_t extent, uint32_t dst_factor, uint32_t src_factor, uint32_t wgt_factor)
{
    Kernel *kernel = recorded_kernel("VTAUopLoopBegin");
    if (kernel->loop_count == 2 || kernel->count || kernel->open_loops != kernel->loop_count)
        vta_fail("a kernel has at most two loops, which go round all of its micro-ops");
    kernel->loops[kernel->loop_count++] = (VtaLoop){extent, dst_factor, src_factor, wgt_factor};
    kernel->open_loops++;
}

void VTAUopLoopEnd(void)
{
    if (recorded_kernel("VTAUopLoopEnd")->open_loops-- == 0)
        vta_fail("VTAUopLoopEnd has no loop to end");
}

static void record_operation(Kernel *kernel, uint32_t reset, uint32_t alu_opcode, uint32_t use_imm, int32_t imm)
{
    VtaOperation *operation = &kernel->operation;
    if (imm < INT16_MIN || imm > INT16_MAX)
        vta_fail("imm is %ld, which does not fit its 16 bits", (long)imm);
    if (kernel->count && (operation->reset != reset || operation->alu_opcode != alu_opcode ||
                          operation->use_imm != use_imm || operation->imm != (uint16_t)imm))
        vta_fail("only dst, src and wgt may differ between the micro-ops of a kernel");
    *operation = (VtaOperation){.reset = reset, .alu_opcode = alu_opcode, .use_imm = use_imm, .imm = (uint16_t)imm};
}

void VTAUopPush(uint32_t mode, uint32_t reset, uint32_t dst, uint32_t src, uint32_t wgt, uint32_t alu_opcode,
                uint32_t use_imm, int32_t imm)
{
    Kernel *kernel = recorded_kernel("VTAUopPush");
    if (mode != kernel->mode)
        vta_fail("a micro-op has mode %lu, but its kernel needs %lu", (unsigned long)mode, (unsigned long)kernel->mode);
    if (kernel->open_loops != kernel->loop_count)
        vta_fail("a micro-op comes after the end of a loop");
    if (kernel->count == VTA_UOP_DEPTH)
        vta_fail("a kernel has more than the %d micro-ops that the device holds", VTA_UOP_DEPTH);
    if ((kernel->count > 0 && dst == kernel->last_dst[0]) || (kernel->count > 1 && dst == kernel->last_dst[1]))
        vta_fail("two micro-ops that write ACC[%lu] are less than 3 steps apart", (unsigned long)dst);
    record_operation(kernel, reset, alu_opcode, use_imm, imm);
    kernel->last_dst[1] = kernel->last_dst[0];
    kernel->last_dst[0] = dst;

    VtaWalk walk = {.action = VTA_PACK};
    vta_walk_uop(&walk, &(VtaUop){dst, src, wgt});
    vta_check_fields(&walk);
    kernel->uops = vta_grow(kernel->uops, &kernel->capacity, kernel->count + 1, sizeof *kernel->uops);
    kernel->uops[kernel->count++] = (uint32_t)walk.words[0];
}

static void *allocate_zeroed(size_t count, size_t bytes)
{
    void *block = calloc(count, bytes);
    if (!block)
        vta_fail("out of memory");
    return block;
}

static Kernel *record_kernel(uint32_t mode, int (*record)(void *), void *signature)
{
    if (recording)
        vta_fail("a kernel cannot be pushed while another is being recorded");
    Kernel *kernel = recording = allocate_zeroed(1, sizeof *kernel);
    kernel->mode = mode;
    int status = record(signature);
    recording = NULL;
    if (status || !kernel->count)
        vta_fail("the function that records a kernel %s", status ? "failed" : "pushed no micro-op");

    const VtaLoop once = {.extent = 1};
    bool lone_inner = mode == MODE_ALU && kernel->loop_count == 1;
    kernel->operation.outer = kernel->loop_count > 0 && !lone_inner ? kernel->loops[0] : once;
    kernel->operation.inner = lone_inner ? kernel->loops[0] : kernel->loop_count == 2 ? kernel->loops[1] : once;
    return kernel;
}

/* A slot holds a kernel for each signature, and then one for having none. */
static Kernel **find_kernel(void **slot, const void *signature, int signature_bytes)
{
    bool has_number = signature_bytes == (int)sizeof(int);
    int number = has_number ? *(const int *)signature : LARGEST_SIGNATURE + 1;
    if (signature_bytes && (!has_number || number < 0 || number > LARGEST_SIGNATURE))
        vta_fail("a kernel's signature is either no bytes, or one int from 0 to %d", LARGEST_SIGNATURE);
    if (!*slot)
        *slot = allocate_zeroed(LARGEST_SIGNATURE + 2, sizeof(Kernel *));
    return (Kernel **)*slot + number;
}

static void make_resident(Kernel *kernel)
{
    uint64_t run_number = vta_stream_run_number();
    if (kernel->run_number == run_number && kernel->filling == uop_buffer.filling)
        return;
    if (kernel->run_number != run_number)
        kernel->stream_index = vta_stream_add_uops(kernel->uops, kernel->count);
    uint32_t count = (uint32_t)kernel->count;
    if (uop_buffer.run_number != run_number || uop_buffer.used + count > VTA_UOP_DEPTH) {
        uop_buffer.filling++;
        uop_buffer.used = 0;
    }
    kernel->run_number = uop_buffer.run_number = run_number;
    kernel->filling = uop_buffer.filling;
    kernel->operation.uop_begin = uop_buffer.used;
    kernel->operation.uop_end = uop_buffer.used += count;
    VtaTransfer load = {.memory = VTA_MEM_ID_UOP,
                        .sram_base = kernel->operation.uop_begin,
                        .dram_base = kernel->stream_index,
                        .y_size = 1,
                        .x_size = count,
                        .x_stride = count};
    if (!vta_stream_lengthen_uop_load(&load))
        vta_stream_add((VtaInstruction){.opcode = VTA_OPCODE_LOAD, .transfer = load});
}

static void dump(const Kernel *kernel)
{
    for (size_t index = 0; index < kernel->count; index++) {
        VtaUop uop;
        vta_walk_uop(&(VtaWalk){.action = VTA_UNPACK, .words = {kernel->uops[index]}}, &uop);
        printf("micro-op %lu: %08lx", (unsigned long)(kernel->operation.uop_begin + index),
               (unsigned long)kernel->uops[index]);
        vta_walk_uop(&(VtaWalk){.action = VTA_PRINT}, &uop);
        putchar('\n');
    }
}

static int push_kernel(uint32_t mode, void **slot, int (*record)(void *), void *signature, int signature_bytes)
{
    Kernel **place = find_kernel(slot, signature, signature_bytes);
    Kernel *kernel = *place ? *place : (*place = record_kernel(mode, record, signature));
    if (kernel->mode != mode)
        vta_fail("one slot serves both a GEMM and an ALU kernel");
    vta_stream_make_room();
    make_resident(kernel);
    if (vta_debugging(VTA_DEBUG_DUMP_UOP))
        dump(kernel);
    vta_stream_add((VtaInstruction){.opcode = mode == MODE_ALU ? VTA_OPCODE_ALU : VTA_OPCODE_GEMM,
                                    .operation = kernel->operation});
    return 0;
}

int VTAPushGEMMOp(void **slot, int (*record)(void *), void *signature, int signature_bytes)
{
    return push_kernel(MODE_GEMM, slot, record, signature, signature_bytes);
}

int VTAPushALUOp(void **slot, int (*record)(void *), void *signature, int signature_bytes)
{
    return push_kernel(MODE_ALU, slot, record, signature, signature_bytes);
}
