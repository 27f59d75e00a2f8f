/* The stream of instructions: recording it, attaching tokens to it, and running it. */
#include "internal.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* The most contiguous memory that the instructions, or the micro-ops, of one run may take. */
#ifndef VTA_STREAM_BYTES
#define VTA_STREAM_BYTES (32 << 20)
#endif

enum { MOST_TOKENS = 1024, ROOM_TO_END = 4 * MOST_TOKENS + 16 };

typedef struct DeviceMemory {
    void *data;
    size_t bytes;
} DeviceMemory;

static struct {
    VtaInstruction *instructions;
    uint32_t *uops;
    size_t count, capacity, uop_count, uop_capacity;
    bool pending_pop[VTA_STAGE_COUNT][VTA_SIDE_COUNT]; /* for the stage's next instruction */
    long unclaimed[VTA_STAGE_COUNT][VTA_SIDE_COUNT];   /* pushes less pops, by the stage that pops */
    DeviceMemory instruction_memory, uop_memory;
    VTADeviceHandle device;
    int debug_flags;
    bool has_run_early, joins_uop_loads;
    size_t uop_load; /* the place of the last, from 1 */
} stream;

static uint64_t run_number = 1;

void vta_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("VTA runtime: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(NULL);
    _Exit(1);
}

void vta_check_fields(const VtaWalk *packed)
{
    if (packed->overflow.name)
        vta_fail("%s is %lu, which does not fit its %d bits", packed->overflow.name,
                 (unsigned long)packed->overflow.value, packed->overflow.bits);
}

void *vta_grow(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return items;
    *capacity = count + count / 2;
    if (!(items = realloc(items, *capacity * item_bytes)))
        vta_fail("out of memory");
    return items;
}

bool vta_debugging(int flag)
{
    return stream.debug_flags & flag;
}

bool vta_stream_is_empty(void)
{
    return !stream.count;
}

uint64_t vta_stream_run_number(void)
{
    return run_number;
}

static VtaWalk pack(VtaInstruction *instruction)
{
    VtaWalk walk = {.action = VTA_PACK};
    vta_walk_instruction(&walk, instruction);
    vta_check_fields(&walk);
    return walk;
}

static void append(VtaInstruction instruction)
{
    stream.instructions = vta_grow(stream.instructions, &stream.capacity, stream.count + 1, sizeof instruction);
    stream.instructions[stream.count++] = instruction;
}

static void append_with_pops(VtaInstruction instruction)
{
    bool *pending = stream.pending_pop[vta_stage_of(&instruction)];
    for (VtaSide side = 0; side < VTA_SIDE_COUNT; side++) {
        instruction.pop[side] = pending[side];
        pending[side] = false;
    }
    append(instruction);
}

VtaInstruction vta_no_op(VtaStage stage)
{
    return (VtaInstruction){.opcode = stage == VTA_STAGE_STORE ? VTA_OPCODE_STORE : VTA_OPCODE_LOAD,
                            .transfer.memory = stage == VTA_STAGE_LOAD ? VTA_MEM_ID_INP : VTA_MEM_ID_UOP};
}

static void flush_pops(VtaStage stage)
{
    if (stream.pending_pop[stage][VTA_PREVIOUS] || stream.pending_pop[stage][VTA_NEXT])
        append_with_pops(vta_no_op(stage));
}

static VtaSide side_of(VtaStage stage, VtaStage neighbour)
{
    return neighbour > stage ? VTA_NEXT : VTA_PREVIOUS;
}

static void push_token(VtaStage from, VtaStage to)
{
    flush_pops(from);
    VtaSide side = side_of(from, to);
    const VtaInstruction *last = stream.count ? &stream.instructions[stream.count - 1] : NULL;
    if (!last || vta_is_no_op(last) || vta_stage_of(last) != from || last->push[side])
        append(vta_no_op(from));
    stream.instructions[stream.count - 1].push[side] = 1;
    stream.unclaimed[to][side_of(to, from)]++;
}

static void pop_token(VtaStage from, VtaStage to)
{
    VtaSide side = side_of(to, from);
    if (stream.pending_pop[to][side])
        flush_pops(to);
    stream.pending_pop[to][side] = true;
    stream.unclaimed[to][side]--;
}

static void pass_token(VtaStage from, VtaStage to)
{
    push_token(from, to);
    pop_token(from, to);
}

/* Makes an instruction of this stage wait for the one before it, by way of the compute stage if need be. */
static void serialise(VtaStage stage)
{
    VtaStage last = stream.count ? vta_stage_of(&stream.instructions[stream.count - 1]) : stage;
    if (last != stage && last != VTA_STAGE_COMPUTE)
        pass_token(last, VTA_STAGE_COMPUTE);
    if (last != stage && stage != VTA_STAGE_COMPUTE)
        pass_token(VTA_STAGE_COMPUTE, stage);
}

void vta_stream_add(VtaInstruction instruction)
{
    pack(&instruction); /* so that an error comes from the call at fault */
    if (vta_debugging(VTA_DEBUG_FORCE_SERIAL))
        serialise(vta_stage_of(&instruction));
    append_with_pops(instruction);
    if (instruction.opcode == VTA_OPCODE_LOAD && instruction.transfer.memory == VTA_MEM_ID_UOP)
        stream.uop_load = stream.count;
}

void vta_stream_join_uop_loads(void)
{
    stream.joins_uop_loads = true;
}

bool vta_stream_lengthen_uop_load(const VtaTransfer *transfer)
{
    VtaTransfer *last =
        stream.joins_uop_loads && stream.uop_load ? &stream.instructions[stream.uop_load - 1].transfer : NULL;
    if (!last || last->sram_base + last->x_size != transfer->sram_base ||
        last->dram_base + last->x_size != transfer->dram_base)
        return false;
    last->x_stride = last->x_size += transfer->x_size;
    return true;
}

uint32_t vta_stream_add_uops(const uint32_t *uops, size_t count)
{
    size_t index = stream.uop_count;
    stream.uop_count += count;
    stream.uops = vta_grow(stream.uops, &stream.uop_capacity, stream.uop_count, sizeof *uops);
    memcpy(stream.uops + index, uops, count * sizeof *uops);
    return (uint32_t)index;
}

static void release(DeviceMemory *memory)
{
    if (memory->data)
        VTAMemFree(memory->data);
    *memory = (DeviceMemory){0};
}

static void *reserve(DeviceMemory *memory, size_t bytes)
{
    if (bytes > memory->bytes) {
        release(memory);
        if (!(memory->data = VTAMemAlloc(bytes, 1)))
            vta_fail("the driver has no %lu contiguous bytes for the program", (unsigned long)bytes);
        memory->bytes = bytes;
    }
    return memory->data;
}

/* VTA is little-endian, like every CPU that it has been paired with. */
static vta_phy_addr_t upload(void *place, const void *data, size_t bytes)
{
    vta_phy_addr_t address = VTAMemGetPhyAddr(place);
    VTAMemCopyFromHost(place, data, bytes);
    VTAFlushCache(place, address, (int)bytes);
    return address;
}

static void dump(size_t index, VtaInstruction *instruction, const uint64_t *words)
{
    printf("%lu: %016llx %016llx", (unsigned long)index, (unsigned long long)words[1], (unsigned long long)words[0]);
    vta_walk_instruction(&(VtaWalk){.action = VTA_PRINT}, instruction);
    putchar('\n');
}

vta_phy_addr_t vta_upload_instructions(void *place, VtaInstruction *instructions, size_t count)
{
    uint64_t *words = vta_grow(NULL, &(size_t){0}, count, VTA_INSTRUCTION_BYTES);
    for (size_t index = 0; index < count; index++) {
        VtaWalk packed = pack(&instructions[index]);
        memcpy(words + 2 * index, packed.words, VTA_INSTRUCTION_BYTES);
        if (vta_debugging(VTA_DEBUG_DUMP_INSN))
            dump(index, &instructions[index], packed.words);
    }
    vta_phy_addr_t address = upload(place, words, count * VTA_INSTRUCTION_BYTES);
    free(words);
    return address;
}

/* `room` is NULL, or has `bytes` for the instructions and then space for the micro-ops. */
static vta_phy_addr_t upload_program(char *room, size_t bytes)
{
    size_t uop_bytes = stream.uop_count * VTA_UOP_BYTES;
    vta_phy_addr_t uops =
        uop_bytes ? upload(room ? room + bytes : reserve(&stream.uop_memory, uop_bytes), stream.uops, uop_bytes) : 0;
    for (size_t index = 0; index < stream.count; index++) {
        VtaInstruction *instruction = &stream.instructions[index];
        bool loads_uops = instruction->opcode == VTA_OPCODE_LOAD && instruction->transfer.memory == VTA_MEM_ID_UOP;
        if (loads_uops && !vta_is_no_op(instruction))
            instruction->transfer.dram_base += (uint32_t)(uops / VTA_UOP_BYTES);
    }
    return vta_upload_instructions(room ? room
                                        : reserve(&stream.instruction_memory, stream.count * VTA_INSTRUCTION_BYTES),
                                   stream.instructions, stream.count);
}

void vta_run_program(VtaProgram program, uint32_t wait_cycles)
{
    if (!stream.device && !(stream.device = VTADeviceAlloc()))
        vta_fail("the driver cannot open the device");
    if (VTADeviceRun(stream.device, program.address, program.count, wait_cycles))
        vta_fail("the device has not finished after %lu polls", (unsigned long)wait_cycles);
}

VtaProgram vta_stream_run(void *(*find_room)(void *state, size_t bytes), void *state, uint32_t wait_cycles)
{
    /* FINISH waits for no other stage, so the compute stage first hears from both. */
    push_token(VTA_STAGE_STORE, VTA_STAGE_COMPUTE);
    push_token(VTA_STAGE_LOAD, VTA_STAGE_COMPUTE);
    pop_token(VTA_STAGE_STORE, VTA_STAGE_COMPUTE);
    pop_token(VTA_STAGE_LOAD, VTA_STAGE_COMPUTE);
    flush_pops(VTA_STAGE_COMPUTE);
    append((VtaInstruction){.opcode = VTA_OPCODE_FINISH});

    size_t bytes = (stream.count + VTA_SPARE_INSTRUCTIONS) * VTA_INSTRUCTION_BYTES;
    char *room = find_room && !stream.has_run_early ? find_room(state, bytes + stream.uop_count * VTA_UOP_BYTES) : NULL;
    VtaProgram program = {upload_program(room, bytes), (uint32_t)stream.count, room};
    vta_run_program(program, wait_cycles);
    stream.count = stream.uop_count = stream.uop_load = 0;
    stream.has_run_early = false;
    run_number++;
    return room ? program : (VtaProgram){0};
}

void VTASynchronize(VTACommandHandle cmd, uint32_t wait_cycles)
{
    (void)cmd;
    vta_stream_run(NULL, NULL, wait_cycles);
}

/* Tokens cannot stay in the device between runs: they are taken out before, and put back after. */
static void run_early(void)
{
    static const struct {
        VtaStage from, to;
    } paths[] = {{VTA_STAGE_LOAD, VTA_STAGE_COMPUTE},
                 {VTA_STAGE_COMPUTE, VTA_STAGE_LOAD},
                 {VTA_STAGE_COMPUTE, VTA_STAGE_STORE},
                 {VTA_STAGE_STORE, VTA_STAGE_COMPUTE}};
    long tokens[4];
    for (int path = 0; path < 4; path++) {
        tokens[path] = stream.unclaimed[paths[path].to][side_of(paths[path].to, paths[path].from)];
        if (tokens[path] < 0)
            return; /* a pop has come before its push, so this is no place to stop */
        if (tokens[path] > MOST_TOKENS)
            vta_fail("%ld tokens are pushed and never popped", tokens[path]);
    }
    for (int path = 0; path < 4; path++)
        for (long token = 0; token < tokens[path]; token++)
            pop_token(paths[path].from, paths[path].to);
    VTASynchronize(&stream, VTA_LONGEST_WAIT);
    stream.has_run_early = true;
    for (int path = 0; path < 4; path++)
        for (long token = 0; token < tokens[path]; token++)
            push_token(paths[path].from, paths[path].to);
}

void vta_stream_make_room(void)
{
    if ((stream.count + ROOM_TO_END) * VTA_INSTRUCTION_BYTES > VTA_STREAM_BYTES ||
        (stream.uop_count + VTA_UOP_DEPTH) * VTA_UOP_BYTES > VTA_STREAM_BYTES)
        run_early();
}

/* The ABI counts stages from 1. Returns whether the token is wanted: a serial stream makes its own. */
static bool check_token(int from, int to)
{
    if (from < 1 || from > VTA_STAGE_COUNT || to < 1 || to > VTA_STAGE_COUNT || abs(from - to) != 1)
        vta_fail("no token passes from stage %d to stage %d: only between 1 and 2, and between 2 and 3", from, to);
    return !vta_debugging(VTA_DEBUG_FORCE_SERIAL);
}

int VTADepPush(VTACommandHandle cmd, int from, int to)
{
    (void)cmd;
    if (check_token(from, to))
        push_token((VtaStage)(from - 1), (VtaStage)(to - 1));
    return 0;
}

int VTADepPop(VTACommandHandle cmd, int from, int to)
{
    (void)cmd;
    if (check_token(from, to))
        pop_token((VtaStage)(from - 1), (VtaStage)(to - 1));
    return 0;
}

VTACommandHandle VTATLSCommandHandle(void)
{
    return &stream;
}

void VTASetDebugMode(VTACommandHandle cmd, int flags)
{
    (void)cmd;
    stream.debug_flags = flags;
}

void vta_runtime_expect_idle(void)
{
    if (stream.count)
        vta_fail("VTASynchronize is missing: %lu instructions are recorded and have not run",
                 (unsigned long)stream.count);
}

void vta_runtime_expect_design(const int design[7])
{
    static const int own[] = {VTA_LOG_BATCH,         VTA_LOG_BLOCK,         VTA_LOG_UOP_BUFF_SIZE,
                              VTA_LOG_INP_BUFF_SIZE, VTA_LOG_WGT_BUFF_SIZE, VTA_LOG_ACC_BUFF_SIZE,
                              VTA_HW_VERSION};
    if (memcmp(design, own, sizeof own) != 0)
        vta_fail("the model was generated for another design; link the runtime that was written beside it");
}

void VTARuntimeShutdown(void)
{
    vta_runtime_expect_idle();
    release(&stream.instruction_memory);
    release(&stream.uop_memory);
    if (stream.device)
        VTADeviceFree(stream.device);
    free(stream.instructions);
    free(stream.uops);
    memset(&stream, 0, sizeof stream);
}
