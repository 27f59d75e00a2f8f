/* The counters of a device that Tenon simulates from its description. The model's own C does the simulating. */
#include "simulator.h"

void (*tenon_simulator_on_work)(int queue, uint64_t start, uint64_t end);
const TenonCpu *tenon_simulator_cpu;

static uint64_t elapsed_cycles;

/* The model calls this for each instruction. */
void tenon_device_spend(int queue, uint64_t cycles);

void tenon_device_spend(int queue, uint64_t cycles)
{
    tenon_simulator_note_work(queue, elapsed_cycles, elapsed_cycles + cycles);
    elapsed_cycles += cycles;
}

const TenonCounter *tenon_simulator_counters(void)
{
    static TenonCounter counters[] = {{"cycles", 0}, {NULL, 0}};
    counters[0].value = elapsed_cycles;
    return counters;
}

const char *tenon_simulator_assumptions(void)
{
    return "the sum of the description's costs, with no overlap";
}

/* Each call has finished when it returns. */
void tenon_simulator_expect_idle(void)
{
}
