/* Fetch, the three stages' queues, the tokens between them, and the cycle model.
 *
 * An instruction starts at the latest of its fetch, the end of its stage's last instruction, and the pushes that it
 * pops; of those that can, the earliest goes first, since they share memory. A token also carries what its pusher knew
 * to have finished, and that is all that one stage knows of another. */
#include "machine.h"

enum { QUEUE_ENTRIES = 512, MOST_TOKENS = 255, FINISH_CYCLES = 2 };
enum { FETCHED_AT_ONCE = 128, FETCH_CYCLES = 4 };

Running vta_running;
Memories vta_memories;

typedef struct Moment {
    uint64_t cycle;
    PerStage known;
} Moment;

typedef struct Entry {
    VtaInstruction instruction;
    uint32_t place;
    uint64_t cycle;   /* of its fetch, and once it has started, of that */
    PerStage vacated; /* the last of each stage that must have started, for the queues to have had room for it */
} Entry;

typedef struct Token {
    Moment pushed;
    uint32_t popped_by;
} Token;

typedef struct Tokens {
    Token ring[MOST_TOKENS];
    uint32_t pushes, pops;
} Tokens;

typedef struct Stage {
    Entry queue[QUEUE_ENTRIES];
    uint32_t fetched, started;
    Moment free;
    Tokens arriving[VTA_SIDE_COUNT];
} Stage;

typedef struct Device {
    Stage stages[VTA_STAGE_COUNT];
    const uint8_t *program;
    uint32_t count, fetched;
    uint64_t fetch_cycle;
    PerStage vacated;
} Device;

VTADeviceHandle VTADeviceAlloc(void)
{
    /* Nothing may depend on memories that happen to be zero. */
    memset(&vta_memories, 0, sizeof vta_memories);
    memset(vta_memories.inp, NEVER_WRITTEN, sizeof vta_memories.inp);
    memset(vta_memories.wgt, NEVER_WRITTEN, sizeof vta_memories.wgt);
    memset(vta_memories.acc, NEVER_WRITTEN, sizeof vta_memories.acc);
    return calloc(1, sizeof(Device));
}

void VTADeviceFree(VTADeviceHandle device)
{
    free(device);
}

static Entry *head_of(Stage *stage)
{
    return stage->started < stage->fetched ? &stage->queue[stage->started % QUEUE_ENTRIES] : NULL;
}

static void blame(const Entry *entry, PerStage known)
{
    vta_running.instruction = &entry->instruction;
    vta_running.stage = vta_stage_of(&entry->instruction);
    vta_running.known = known;
    vta_running.known.of[vta_running.stage] = entry->place;
}

static void check_decoded(const Device *device, const Entry *entry)
{
    const VtaInstruction *instruction = &entry->instruction;
    blame(entry, (PerStage){0});
    if (instruction->opcode > VTA_OPCODE_ALU)
        vta_fault("there is no opcode %" PRIu32, instruction->opcode);
    if ((instruction->opcode == VTA_OPCODE_FINISH) != (entry->place == device->count))
        vta_fault("FINISH must be the last instruction, and only that");
    VtaSide outside = vta_running.stage == VTA_STAGE_LOAD ? VTA_PREVIOUS : VTA_NEXT;
    if (vta_running.stage != VTA_STAGE_COMPUTE && (instruction->pop[outside] || instruction->push[outside]))
        vta_fault("the %s stage exchanges tokens only with the compute stage", vta_stage_names[vta_running.stage]);
    vta_running.instruction = NULL;
}

static bool try_to_fetch(Device *device)
{
    if (device->fetched == device->count)
        return false;
    const uint8_t *bytes = device->program + (size_t)device->fetched * VTA_INSTRUCTION_BYTES;
    Entry entry = {.place = device->fetched + 1};
    vta_walk_instruction(
        &(VtaWalk){.action = VTA_UNPACK, .words = {little_endian(bytes, 8), little_endian(bytes + 8, 8)}},
        &entry.instruction);
    check_decoded(device, &entry);

    VtaStage which = vta_stage_of(&entry.instruction);
    Stage *stage = &device->stages[which];
    if (stage->fetched - stage->started == QUEUE_ENTRIES)
        return false;
    Entry *slot = &stage->queue[stage->fetched % QUEUE_ENTRIES];
    if (device->fetched % FETCHED_AT_ONCE == 0) {
        uint64_t bytes_asked = earlier(device->count - device->fetched, FETCHED_AT_ONCE) * VTA_INSTRUCTION_BYTES;
        device->fetch_cycle = vta_time_read(device->fetch_cycle, 1, bytes_asked, true) + FETCH_CYCLES;
    }
    device->fetch_cycle++;
    if (stage->fetched >= QUEUE_ENTRIES) {
        device->fetch_cycle = later(device->fetch_cycle, slot->cycle);
        device->vacated.of[which] = slot->place;
    }
    entry.cycle = device->fetch_cycle;
    entry.vacated = device->vacated;
    *slot = entry;
    stage->fetched++;
    device->fetched++;
    return true;
}

static bool lacks_token(const Stage *stage, const Entry *entry, VtaSide side)
{
    return entry->instruction.pop[side] && stage->arriving[side].pops == stage->arriving[side].pushes;
}

static void pop(Stage *stage, const Entry *entry, VtaSide side)
{
    Token *token = &stage->arriving[side].ring[stage->arriving[side].pops++ % MOST_TOKENS];
    token->popped_by = entry->place;
    stage->free.cycle = later(stage->free.cycle, token->pushed.cycle);
    for (VtaStage other = 0; other < VTA_STAGE_COUNT; other++)
        stage->free.known.of[other] = (uint32_t)later(stage->free.known.of[other], token->pushed.known.of[other]);
}

/* The Chisel design's counters lose tokens beyond their limit, so the token whose place this one takes must be gone. */
static void push(Device *device, const Entry *entry, VtaStage from, VtaSide side)
{
    VtaStage to = vta_neighbour(from, side);
    Tokens *tokens = &device->stages[to].arriving[side == VTA_NEXT ? VTA_PREVIOUS : VTA_NEXT];
    Token *token = &tokens->ring[tokens->pushes % MOST_TOKENS];
    if (tokens->pushes++ >= MOST_TOKENS && token->popped_by > later(vta_running.known.of[to], entry->vacated.of[to]))
        vta_fault("more than %d tokens may wait for the %s stage, which is all that hardware counts", MOST_TOKENS,
                  vta_stage_names[to]);
    *token = (Token){device->stages[from].free, UINT32_MAX};
}

static uint64_t execute(const VtaInstruction *instruction, uint64_t start)
{
    if (vta_is_transfer(instruction))
        return vta_run_transfer(&instruction->transfer, instruction->opcode == VTA_OPCODE_STORE, start);
    if (instruction->opcode != VTA_OPCODE_FINISH)
        return vta_run_operation(&instruction->operation, instruction->opcode == VTA_OPCODE_ALU);
    return FINISH_CYCLES;
}

/* UINT64_MAX if it has nothing that can start yet. */
static uint64_t next_start(Stage *stage)
{
    const Entry *entry = head_of(stage);
    if (!entry || lacks_token(stage, entry, VTA_PREVIOUS) || lacks_token(stage, entry, VTA_NEXT))
        return UINT64_MAX;
    uint64_t cycle = later(entry->cycle, stage->free.cycle);
    for (VtaSide side = 0; side < VTA_SIDE_COUNT; side++)
        if (entry->instruction.pop[side])
            cycle = later(cycle, stage->arriving[side].ring[stage->arriving[side].pops % MOST_TOKENS].pushed.cycle);
    return cycle;
}

static void start(Device *device, VtaStage which)
{
    Stage *stage = &device->stages[which];
    Entry *entry = head_of(stage);
    for (VtaSide side = 0; side < VTA_SIDE_COUNT; side++)
        if (entry->instruction.pop[side])
            pop(stage, entry, side);
    stage->started++;
    stage->free.known.of[which] = entry->place;
    blame(entry, stage->free.known);
    entry->cycle = later(entry->cycle, stage->free.cycle);
    stage->free.cycle = entry->cycle + execute(&entry->instruction, entry->cycle);
    uint64_t run_start = vta_counters[COUNT_CYCLES].value;
    tenon_simulator_note_work((int)which, run_start + entry->cycle, run_start + stage->free.cycle);
    for (VtaSide side = 0; side < VTA_SIDE_COUNT; side++)
        if (entry->instruction.push[side])
            push(device, entry, which, side);
    vta_running.instruction = NULL;
}

static bool try_to_go_on(Device *device)
{
    VtaStage first = 0;
    for (VtaStage which = 1; which < VTA_STAGE_COUNT; which++)
        first = next_start(&device->stages[which]) < next_start(&device->stages[first]) ? which : first;
    uint64_t cycle = next_start(&device->stages[first]);
    if (device->fetch_cycle <= cycle && try_to_fetch(device))
        return true;
    if (cycle != UINT64_MAX)
        start(device, first);
    return cycle != UINT64_MAX;
}

/* Blames the earliest instruction that waits. */
static void check_no_deadlock(Device *device)
{
    const Entry *stuck = NULL;
    for (VtaStage which = 0; which < VTA_STAGE_COUNT; which++) {
        const Entry *head = head_of(&device->stages[which]);
        stuck = head && (!stuck || head->place < stuck->place) ? head : stuck;
    }
    if (!stuck)
        return;
    blame(stuck, (PerStage){0});
    VtaSide side = lacks_token(&device->stages[vta_running.stage], stuck, VTA_PREVIOUS) ? VTA_PREVIOUS : VTA_NEXT;
    vta_fault("deadlock: the %s stage waits for a token that the %s stage %s", vta_stage_names[vta_running.stage],
              vta_stage_names[vta_neighbour(vta_running.stage, side)],
              device->fetched < device->count ? "cannot push, since a full queue has stopped fetch" : "never pushes");
}

static void check_clean_end(const Device *device)
{
    const PerStage *known_at_finish = &device->stages[VTA_STAGE_COMPUTE].free.known;
    for (VtaStage which = 0; which < VTA_STAGE_COUNT; which++) {
        for (VtaSide side = 0; side < VTA_SIDE_COUNT; side++) {
            const Tokens *tokens = &device->stages[which].arriving[side];
            if (tokens->pushes != tokens->pops)
                vta_fault("run %" PRIu32 " ends with %" PRIu32 " leftover token(s) from the %s stage to the %s stage",
                          vta_running.run, tokens->pushes - tokens->pops, vta_stage_names[vta_neighbour(which, side)],
                          vta_stage_names[which]);
        }
    }
    for (VtaStage which = 0; which < VTA_STAGE_COUNT; which++)
        if (known_at_finish->of[which] != device->stages[which].free.known.of[which])
            vta_fault("a token is missing: FINISH of run %" PRIu32 " does not wait for the %s stage", vta_running.run,
                      vta_stage_names[which]);
}

static void begin_run(Device *device, vta_phy_addr_t instructions, uint32_t count)
{
    vta_running.run++;
    if (!count)
        vta_fault("run %" PRIu32 " has no instructions, and so no FINISH", vta_running.run);
    memset(device, 0, sizeof *device);
    device->program = vta_dram_fetch(instructions, (uint64_t)count * VTA_INSTRUCTION_BYTES);
    device->count = count;
    vta_time_run();
}

/* It never times out: a run that would is a fault. */
int VTADeviceRun(VTADeviceHandle device, vta_phy_addr_t instructions, uint32_t count, uint32_t wait_cycles)
{
    (void)wait_cycles;
    Device *state = device;
    vta_counters[COUNT_CYCLES].value += tenon_simulator_cpu_cycles(0); /* the start */
    begin_run(state, instructions, count);
    while (try_to_go_on(state))
        continue;
    check_no_deadlock(state);
    check_clean_end(state);
    uint64_t until_wait = tenon_simulator_cpu_cycles(0);
    vta_counters[COUNT_CYCLES].value += later(until_wait, state->stages[VTA_STAGE_COMPUTE].free.cycle);
    vta_counters[COUNT_COMMANDS].value += count;
    vta_counters[COUNT_RUNS].value++;
    return 0;
}
