/* The parts of the simulator: queues.c has the clock, and accesses.c what each call has touched. */
#ifndef TENON_DESCRIBED_MACHINE_H
#define TENON_DESCRIBED_MACHINE_H

#include "described/device.h"
#include "simulator.h"

#include <stdbool.h>

/* A time, and for each queue the last call since the fence that is sure to have finished by then. Calls count from 1.
 */
typedef struct Moment {
    uint64_t cycle;
    uint32_t known[TENON_MOST_QUEUES];
} Moment;

typedef struct Call {
    const char *name;
    int queue, count;
    const TenonOperand *operands;
    Moment start, visible; /* the second is when its results can be used */
} Call;

static inline void follow(Moment *moment, const Moment *earlier)
{
    moment->cycle = earlier->cycle > moment->cycle ? earlier->cycle : moment->cycle;
    for (int i = 0; i < TENON_MOST_QUEUES; i++)
        moment->known[i] = earlier->known[i] > moment->known[i] ? earlier->known[i] : moment->known[i];
}

/* The CPU may be a microcontroller with no heap and no files, so these are the harness's. */
void *port_allocate(size_t bytes);
void port_fail(const char *reason);

/* Ends the program. It knows %s, and %ld for a number that is not negative. */
__attribute__((format(printf, 1, 2))) void device_fault(const char *format, ...);

/* In this order for each call; its meaning is carried out before the last two. */
void accesses_interlock(Call *call); /* makes its start follow what the hardware would wait for */
void accesses_begin(const Call *call);
void accesses_note_locals(const Call *call); /* that it has written */
void accesses_end(const Call *call);

void accesses_fence(void);

#endif
