/* The simulator's entry points: taking instructions apart, configuration, fences and counters. */
#include "guard.h"
#include "machine.h"

#include <inttypes.h>

enum { NEVER_WRITTEN = 0x5b };

Machine gemmini_machine;

TenonCounter gemmini_counters[COUNTER_KINDS + 1] = {
    [COUNT_CYCLES] = {"cycles", 0},
    [COUNT_MACS] = {"macs", 0},
    [COUNT_COMMANDS] = {"commands", 0},
    [COUNT_CONFIGS] = {"configs", 0},
    [COUNT_FENCES] = {"fences", 0},
    [COUNT_SCRATCHPAD_LOAD_BYTES] = {"scratchpad_load_bytes", 0},
    [COUNT_ACCUMULATOR_LOAD_BYTES] = {"accumulator_load_bytes", 0},
    [COUNT_STORE_BYTES] = {"store_bytes", 0},
};

static bool has_unfenced_work;

void gemmini_fault(const char *format, ...)
{
    gemmini_guard_end();
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    const char *doing = gemmini_machine.doing;
    tenon_simulator_fault("Gemmini", "%s instruction %" PRIu64 "%s%s: %s", doing ? "at" : "after",
                          gemmini_counters[COUNT_COMMANDS].value, doing ? ", " : "", doing ? doing : "", reason);
}

Tile gemmini_decode_tile(uint64_t operand)
{
    uint32_t address = (uint32_t)operand;
    Tile tile = {.garbage = address == GARBAGE_ADDR, .cols = field(operand, 32, 16), .rows = field(operand, 48, 16)};
    if (tile.garbage)
        return tile;
    tile.in_accumulator = address & LOCAL_ACCUMULATOR;
    tile.add = address & LOCAL_ADD;
    tile.full_width = address & LOCAL_FULL_WIDTH;
    tile.row = field(address, 0, 26);
    if (field(address, 26, 3) || (!tile.in_accumulator && (tile.add || tile.full_width)))
        gemmini_fault("local address 0x%08" PRIx32 " sets bits that must be 0", address);
    return tile;
}

void gemmini_check_size(const char *name, Tile tile, int most_cols)
{
    if (tile.rows == UINT16_MAX && tile.cols == UINT16_MAX)
        gemmini_fault("%s's local address is a negative int, which covers its size: make it unsigned", name);
    if (tile.rows < 1 || tile.rows > DIM || tile.cols < 1 || tile.cols > most_cols)
        gemmini_fault("%s has %d rows and %d columns, but can have 1 to %d rows and 1 to %d columns", name, tile.rows,
                      tile.cols, DIM, most_cols);
}

static float decode_scale(uint64_t word)
{
    uint32_t bits = (uint32_t)(word >> 32);
    float scale;
    memcpy(&scale, &bits, sizeof scale);
    if (field(bits, 23, 8) == 0xff)
        gemmini_fault("the scale is not a finite number");
    return scale;
}

static bool decode_relu(int activation)
{
    if (activation > RELU)
        gemmini_fault("activation %d is a normalisation, which is not simulated", activation);
    return activation == RELU;
}

static void configure_execute(uint64_t rs1, uint64_t rs2)
{
    ExecuteConfig *config = &gemmini_machine.execute;
    if (gemmini_machine.awaits_compute)
        gemmini_fault("config_ex comes between a preload and its compute");
    config->a_stride = field(rs1, 16, 16);
    config->c_stride = field(rs2, 48, 16);
    if (field(rs1, 7, 1))
        return;
    config->set = true;
    config->weight_stationary = field(rs1, 2, 1);
    config->relu = decode_relu(field(rs1, 3, 2));
    config->transpose_a = field(rs1, 8, 1);
    config->transpose_b = field(rs1, 9, 1);
    if ((uint32_t)rs2 > 31)
        gemmini_fault("the shift is %" PRIu32 ", but can be 0 to 31", (uint32_t)rs2);
    config->shift = field(rs2, 0, 5);
    if (GEMMINI_LEAN && !config->weight_stationary)
        gemmini_fault("a lean design is weight-stationary only");
    if (config->transpose_b && config->transpose_a == config->weight_stationary)
        gemmini_fault("%s", config->weight_stationary ? "weight-stationary cannot transpose both A and B"
                                                      : "output-stationary cannot transpose B without A");
}

static void configure_load(uint64_t rs1, uint64_t rs2)
{
    int slot = field(rs1, 3, 2);
    if (slot > 2)
        gemmini_fault("config_ld names slot 3, but there are only 0, 1 and 2");
    gemmini_machine.load[slot] = (LoadConfig){.set = true,
                                              .shrunk = field(rs1, 2, 1),
                                              .block_stride = field(rs1, 16, 16),
                                              .pixel_repeats = field(rs1, 8, 8) ? field(rs1, 8, 8) : 1,
                                              .scale = decode_scale(rs1),
                                              .stride_bytes = rs2};
#ifndef HAS_MVIN_SCALE
    /* Such a design ignores the field, and its header gives 0 as the identity. */
    float *scale = &gemmini_machine.load[slot].scale;
    if (*scale != (float)MVIN_SCALE_IDENTITY && *scale != 1)
        gemmini_fault("this design cannot scale on mvin: it lacks HAS_MVIN_SCALE");
    *scale = 1;
#endif
}

static void configure_store(uint64_t rs1, uint64_t rs2)
{
    gemmini_machine.store = (StoreConfig){.set = true,
                                          .relu = decode_relu(field(rs1, 2, 2)),
                                          .scale = decode_scale(rs2),
                                          .stride_bytes = (uint32_t)rs2,
                                          .pool_stride = field(rs1, 4, 2),
                                          .pool_size = field(rs1, 6, 2),
                                          .top_pad = field(rs1, 8, 2),
                                          .left_pad = field(rs1, 10, 2),
                                          .pooled_width = field(rs1, 24, 8),
                                          .pooled_rows = field(rs1, 32, 8),
                                          .pooled_cols = field(rs1, 40, 8),
                                          .image_rows = field(rs1, 48, 8),
                                          .image_cols = field(rs1, 56, 8)};
}

static void configure(uint64_t rs1, uint64_t rs2)
{
    gemmini_counters[COUNT_CONFIGS].value++;
    switch (field(rs1, 0, 2)) {
    case GEMMINI_CONFIG_EX:
        configure_execute(rs1, rs2);
        gemmini_time_config(UNIT_EXECUTE);
        break;
    case GEMMINI_CONFIG_LD:
        configure_load(rs1, rs2);
        gemmini_time_config(UNIT_LOAD);
        break;
    case GEMMINI_CONFIG_ST:
        configure_store(rs1, rs2);
        gemmini_time_config(UNIT_STORE);
        break;
    default: gemmini_fault("normalisations are not simulated");
    }
}

static const char *funct_name(unsigned funct)
{
    static const char *const names[] = {
        [GEMMINI_CONFIG] = "config",
        [GEMMINI_MVIN] = "mvin",
        [GEMMINI_MVIN2] = "mvin2",
        [GEMMINI_MVIN3] = "mvin3",
        [GEMMINI_MVOUT] = "mvout",
        [GEMMINI_PRELOAD] = "preload",
        [GEMMINI_COMPUTE_PRELOADED] = "compute_preloaded",
        [GEMMINI_COMPUTE_ACCUMULATED] = "compute_accumulated",
        [GEMMINI_FLUSH] = "flush",
        [GEMMINI_LOOP_WS] = "loop_ws",
        [GEMMINI_LOOP_CONV_WS] = "loop_conv_ws",
    };
    return funct < sizeof names / sizeof *names ? names[funct] : NULL;
}

/* Nothing may depend on memories that happen to be zero. */
static void power_on(void)
{
    memset(gemmini_machine.scratchpad, NEVER_WRITTEN, sizeof gemmini_machine.scratchpad);
    memset(gemmini_machine.accumulator, NEVER_WRITTEN, sizeof gemmini_machine.accumulator);
}

void gemmini_issue(unsigned funct, uint64_t rs1, uint64_t rs2)
{
    if (gemmini_counters[COUNT_COMMANDS].value++ == 0)
        power_on();
    gemmini_machine.doing = funct_name(funct);
    switch (funct) {
    case GEMMINI_CONFIG: configure(rs1, rs2); break;
    case GEMMINI_MVIN: gemmini_run_mvin(0, rs1, rs2); break;
    case GEMMINI_MVIN2: gemmini_run_mvin(1, rs1, rs2); break;
    case GEMMINI_MVIN3: gemmini_run_mvin(2, rs1, rs2); break;
    case GEMMINI_MVOUT: gemmini_run_mvout(rs1, rs2); break;
    case GEMMINI_PRELOAD: gemmini_run_preload(rs1, rs2); break;
    case GEMMINI_COMPUTE_PRELOADED: gemmini_run_compute(true, rs1, rs2); break;
    case GEMMINI_COMPUTE_ACCUMULATED: gemmini_run_compute(false, rs1, rs2); break;
    case GEMMINI_FLUSH: gemmini_time_work(&(Work){.kind = WORK_FLUSH}); break;
    case GEMMINI_LOOP_WS: gemmini_run_loop(rs1, rs2); break;
    case GEMMINI_LOOP_CONV_WS: gemmini_run_convolution(rs1, rs2); break;
    default: gemmini_set_loop(funct, rs1, rs2);
    }
    gemmini_machine.doing = NULL;
    gemmini_counters[COUNT_CYCLES].value = gemmini_time_now();
    has_unfenced_work |= funct != GEMMINI_CONFIG && funct != GEMMINI_FLUSH;
    if ((funct >= GEMMINI_MVIN2 && funct <= GEMMINI_MVOUT) || funct >= GEMMINI_LOOP_WS)
        gemmini_guard_resume();
}

void gemmini_fence(void)
{
    if (gemmini_machine.awaits_compute)
        gemmini_fault("a fence comes between a preload and its compute");
    gemmini_memory_fence();
    gemmini_order_fence();
    gemmini_counters[COUNT_CYCLES].value = gemmini_time_fence();
    gemmini_counters[COUNT_FENCES].value++;
    has_unfenced_work = false;
}

const TenonCounter *tenon_simulator_counters(void)
{
    return gemmini_counters;
}

const char *tenon_simulator_assumptions(void)
{
    static char text[64];
    if (tenon_simulator_cpu)
        snprintf(text, sizeof text, "a memory that answers in %d cycles", GEMMINI_LATENCY);
    else
        snprintf(text, sizeof text, "L = %d, H = %d", GEMMINI_LATENCY, GEMMINI_ISSUE_CYCLES);
    return text;
}

void tenon_simulator_expect_idle(void)
{
    if (has_unfenced_work)
        gemmini_fault("a fence is missing: the program goes on while Gemmini may still be at work");
}
