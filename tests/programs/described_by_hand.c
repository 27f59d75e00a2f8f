/* Drives the simulator of a described device by hand, as lowering never would: each argument is a step. */
#include "described/simulator/machine.h"

#include <string.h>

static uint8_t sram[64], x[16] = {7}, y[16];
const TenonDevice tenon_device = {{{"load", 0, 10, 1}, {"store", 0, 10, 0}},
                                  (const TenonMemory[]){{"sram", sram, sizeof sram, 16, 0}, {0}},
                                  .most_tokens = 2};
ClockMemory tenon_clock_locals[4];

void port_fail(const char *reason)
{
    puts(reason);
    exit(1);
}

void *port_allocate(size_t bytes)
{
    return malloc(bytes);
}

static void copy(int is_store, uint8_t *to, const uint8_t *from)
{
    static const long extent = 16, stride = 1;
    const TenonOperand operands[] = {{"to", to, is_store ? TENON_IN_MAIN_MEMORY : 0, 1, 1, 1, &extent, &stride},
                                     {"from", from, is_store ? 0 : TENON_IN_MAIN_MEMORY, 0, 1, 1, &extent, &stride}};
    tenon_device_begin(is_store ? "put" : "get", is_store, 100, operands, 2);
    memcpy(to, from, 16);
    tenon_device_end();
}

int main(int count, char **steps)
{
    for (char **step = steps + 1; step < steps + count; step++) {
        if (!strcmp(*step, "get"))
            copy(0, sram, x);
        if (!strcmp(*step, "reload"))
            copy(0, sram + 16, y);
        if (!strcmp(*step, "beyond"))
            copy(0, sram + 56, x);
        if (!strcmp(*step, "put"))
            copy(1, y, sram);
        if (!strcmp(*step, "signal"))
            tenon_device_signal(0, 1);
        if (!strcmp(*step, "wait"))
            tenon_device_wait(0, 1);
        if (!strcmp(*step, "fence"))
            tenon_device_fence();
        if (!strcmp(*step, "look"))
            printf("y[0] is %d\n", y[0]);
        x[3] ^= !strcmp(*step, "change");
        y[3] ^= !strcmp(*step, "overwrite");
    }
    tenon_simulator_expect_idle();
    return 0;
}
