/* What runtime/harness.c needs from the system that it runs on. */
#ifndef TENON_PORT_H
#define TENON_PORT_H

#include <stddef.h>
#include <stdint.h>

typedef enum Unit { UNIT_PICOSECONDS, UNIT_INSTRUCTIONS, UNIT_CYCLES } Unit;

/* So many ticks of the clock are so many units. */
typedef struct Clock {
    Unit unit;
    uint64_t ticks, units;
} Clock;

int harness_main(void);

void port_fail(const char *reason); /* does not return */
void port_receive(void *data, size_t bytes);
void port_send(const void *data, size_t bytes);
void *port_allocate(size_t bytes); /* aligned to 64; it lasts until the end */

Clock port_start_clock(void);
uint64_t port_ticks(void);

/* Returns the bytes of stack that the call took, or 0 if that cannot be told. */
size_t port_call_measuring_stack(void (*function)(void));

/* What runtime/port/bare_metal.c and the code for its CPU give each other. */
void bare_metal_start(void);
void bare_metal_fault(const char *kind, uintptr_t address);
intptr_t cpu_semihost(uintptr_t operation, const void *argument);

/* RISC-V assembly that uses control registers. */
#define WITH_CSRS(code) ".option push\n.option arch, +zicsr\n" code "\n.option pop\n"

#endif
