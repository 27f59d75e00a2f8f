/* A layer ends with ALU operations and a store, and the next begins with loads. Once both are recorded, the loads that
 * depend on neither move to the end of the first. The device's memories keep their contents from run to run. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

enum { TRANSFER_CYCLES = 37, BUS_BYTES = 1 << (VTA_LOG_BUS_WIDTH - 3) }; /* the first is a guess at the memory */

typedef struct Listing {
    VtaInstruction *items;
    size_t count;
} Listing;

/* Of a program, from its last product on. */
typedef struct Ending {
    size_t product;    /* the place after it */
    size_t open_store; /* the first that may not have finished by then */
    uint64_t cycles;
} Ending;

static Listing decode(const VtaProgram *program)
{
    Listing listing = {vta_grow(NULL, &(size_t){0}, program->count + VTA_SPARE_INSTRUCTIONS, sizeof *listing.items),
                       program->count};
    for (size_t index = 0; index < listing.count; index++) {
        VtaWalk walk = {.action = VTA_UNPACK};
        VTAMemCopyToHost(walk.words, program->room + index * VTA_INSTRUCTION_BYTES, VTA_INSTRUCTION_BYTES);
        listing.items[index] = (VtaInstruction){0};
        vta_walk_instruction(&walk, &listing.items[index]);
    }
    return listing;
}

static void encode(Listing listing, VtaProgram *program)
{
    program->count = (uint32_t)listing.count;
    vta_upload_instructions(program->room, listing.items, listing.count);
    free(listing.items);
}

static void insert(Listing *listing, size_t place, VtaInstruction instruction)
{
    memmove(listing->items + place + 1, listing->items + place, (listing->count++ - place) * sizeof instruction);
    listing->items[place] = instruction;
}

static bool meet(VtaSpan a, VtaSpan b)
{
    return a.first < b.end && b.first < a.end;
}

static VtaSpan dram_of(const VtaTransfer *transfer)
{
    uint64_t bytes = vta_element_bytes(transfer->memory);
    return (VtaSpan){transfer->dram_base * bytes, (transfer->dram_base + vta_transfer_span(transfer)) * bytes};
}

static VtaSpan sram_of(const VtaTransfer *transfer)
{
    uint64_t rows = transfer->pad_top + transfer->y_size + transfer->pad_bottom;
    return (VtaSpan){transfer->sram_base,
                     transfer->sram_base + rows * (transfer->pad_left + transfer->x_size + transfer->pad_right)};
}

static uint64_t cycles_of(const VtaInstruction *instruction)
{
    const VtaOperation *operation = &instruction->operation;
    const VtaTransfer *transfer = &instruction->transfer;
    if (instruction->opcode == VTA_OPCODE_FINISH || vta_is_no_op(instruction))
        return 0;
    if (!vta_is_transfer(instruction))
        return 7 + (uint64_t)(operation->uop_end - operation->uop_begin) * operation->outer.extent *
                       operation->inner.extent * (instruction->opcode == VTA_OPCODE_ALU ? 2 : 1);
    uint64_t elements = (uint64_t)transfer->x_size * transfer->y_size;
    return elements * vta_element_bytes(transfer->memory) / BUS_BYTES +
           (instruction->opcode == VTA_OPCODE_STORE ? elements + (uint64_t)transfer->y_size * TRANSFER_CYCLES
                                                    : TRANSFER_CYCLES);
}

/* Tokens pair in order, so a new one to the load stage must also follow all others. */
static Ending ending_of(Listing listing)
{
    Ending ending = {0};
    size_t pops = 0, heard = 0;
    uint64_t store_cycles = 0;
    for (size_t index = 0; index < listing.count; index++) {
        const VtaInstruction *item = &listing.items[index];
        if (item->opcode == VTA_OPCODE_STORE && !vta_is_no_op(item))
            store_cycles = cycles_of(item);
        if (vta_stage_of(item) != VTA_STAGE_COMPUTE)
            continue;
        pops += item->pop[VTA_NEXT];
        ending.cycles += cycles_of(item);
        if ((item->opcode == VTA_OPCODE_GEMM && !item->operation.reset) || item->push[VTA_PREVIOUS]) {
            ending = (Ending){.product = index + 1};
            heard = pops;
        }
    }
    for (; heard; ending.open_store++)
        heard -= listing.items[ending.open_store].opcode == VTA_OPCODE_STORE &&
                 listing.items[ending.open_store].push[VTA_PREVIOUS];
    ending.cycles += store_cycles;
    return ending;
}

static bool waits_for_store(Listing before, Ending ending, const VtaTransfer *load)
{
    for (size_t index = ending.open_store; index < before.count; index++) {
        const VtaTransfer *store = &before.items[index].transfer;
        if (before.items[index].opcode == VTA_OPCODE_STORE &&
            (meet(dram_of(store), dram_of(load)) ||
             (load->memory == VTA_MEM_ID_ACC && meet(sram_of(store), sram_of(load)))))
            return true;
    }
    return false;
}

static bool overwrites_earlier_load(Listing listing, size_t place)
{
    const VtaTransfer *load = &listing.items[place].transfer;
    for (size_t index = 0; index < place; index++) {
        const VtaTransfer *other = &listing.items[index].transfer;
        if (listing.items[index].opcode == VTA_OPCODE_LOAD && other->memory == load->memory &&
            meet(sram_of(other), sram_of(load)))
            return true;
    }
    return false;
}

/* Takes them from the loads with which the stage begins. Those that the first product does not wait for could also run
 * beside it, so they move only while there is time. */
static void take_loads(Listing before, Ending ending, VtaSpan written, Listing *after, VtaStage stage, Listing *taken)
{
    uint64_t cycles = 0;
    bool is_awaited = true;
    for (size_t index = 0; index < after->count && taken->count < VTA_SPARE_INSTRUCTIONS - 1; index++) {
        VtaInstruction *item = &after->items[index];
        if (vta_stage_of(item) != stage)
            continue;
        if (item->opcode != VTA_OPCODE_LOAD || item->pop[VTA_PREVIOUS] || item->pop[VTA_NEXT] ||
            (!is_awaited && cycles + cycles_of(item) / 2 > ending.cycles))
            return;
        bool pushes = item->push[VTA_PREVIOUS] || item->push[VTA_NEXT];
        is_awaited &= !pushes;
        if (vta_is_no_op(item) || meet(written, dram_of(&item->transfer)) ||
            waits_for_store(before, ending, &item->transfer) || overwrites_earlier_load(*after, index))
            continue;
        cycles += cycles_of(item);
        taken->items[taken->count++] = (VtaInstruction){.opcode = VTA_OPCODE_LOAD, .transfer = item->transfer};
        if (pushes)
            item->transfer = vta_no_op(stage).transfer;
        else
            memmove(item, item + 1, (--after->count - index--) * sizeof *item);
    }
}

void vta_overlap(VtaProgram *first, VtaProgram *second, VtaSpan written)
{
    Listing before = decode(first), after = decode(second);
    Ending ending = ending_of(before);
    VtaInstruction loads[VTA_SPARE_INSTRUCTIONS], signal = vta_no_op(VTA_STAGE_COMPUTE);
    Listing taken = {loads, 0};
    take_loads(before, ending, written, &after, VTA_STAGE_COMPUTE, &taken);
    size_t first_load = taken.count, end = before.count - 1;
    take_loads(before, ending, written, &after, VTA_STAGE_LOAD, &taken);
    while (vta_stage_of(&before.items[end]) != VTA_STAGE_LOAD) /* whose push FINISH waits for */
        end--;
    loads[first_load].pop[VTA_NEXT] = signal.push[VTA_PREVIOUS] = 1;
    for (size_t index = 0; index < taken.count; index++)
        insert(&before, end + index, loads[index]);
    if (taken.count > first_load)
        insert(&before, ending.product, signal);
    encode(before, first);
    encode(after, second);
}
