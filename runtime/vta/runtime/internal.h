/* The parts of the VTA runtime: buffers.c, kernels.c, stream.c, which both of those add to, replay.c and overlap.c. */
#ifndef TENON_VTA_INTERNAL_H
#define TENON_VTA_INTERNAL_H

#include <vta/driver.h>
#include <vta/instruction.h>

/* The ABI has no way to return an error, so this ends the program. */
#ifdef __GNUC__
__attribute__((format(printf, 1, 2)))
#endif
_Noreturn void
vta_fail(const char *format, ...);

void vta_check_fields(const VtaWalk *packed);

/* Like realloc, to hold `count` items; `*capacity` counts items too. */
void *vta_grow(void *items, size_t *capacity, size_t count, size_t item_bytes);

bool vta_debugging(int flag);

/* Runs what is recorded if there may be no room for a kernel and its two instructions. */
void vta_stream_make_room(void);
void vta_stream_add(VtaInstruction instruction);
uint32_t vta_stream_add_uops(const uint32_t *uops, size_t count); /* returns the index that their LOAD is to use */

bool vta_stream_is_empty(void);

/* A LOAD of micro-ops waits behind other loads, and stops the compute stage meanwhile. Once joining is asked for, this
 * lengthens the stream's last such LOAD, if the new micro-ops follow its own; else it returns false. */
void vta_stream_join_uop_loads(void);
bool vta_stream_lengthen_uop_load(const VtaTransfer *transfer);

#define VTA_LONGEST_WAIT (UINT32_C(1) << 31)

/* Encoded instructions, where the device reads them. */
typedef struct VtaProgram {
    vta_phy_addr_t address;
    uint32_t count;
    char *room; /* as the CPU reaches them, if they are kept */
} VtaProgram;

enum { VTA_SPARE_INSTRUCTIONS = 64 }; /* that a kept program has room to grow by */

VtaInstruction vta_no_op(VtaStage stage);
vta_phy_addr_t vta_upload_instructions(void *place, VtaInstruction *instructions, size_t count);

typedef struct VtaSpan {
    uint64_t first, end;
} VtaSpan;

/* Physical addresses that hold all that the CPU has written for the device since the last call. */
VtaSpan vta_take_written(void);

/* For kept programs that always run one after the other, while the CPU has `written` between them. */
void vta_overlap(VtaProgram *first, VtaProgram *second, VtaSpan written);

void vta_run_program(VtaProgram program, uint32_t wait_cycles);

/* Ends the stream and runs it. If `find_room` is given, and has memory from VTAMemAlloc, the program stays there and is
 * returned. Otherwise, or if part of the stream has run already, the count is 0. */
VtaProgram vta_stream_run(void *(*find_room)(void *state, size_t bytes), void *state, uint32_t wait_cycles);

/* Changes whenever the recorded instructions have run. Never 0. */
uint64_t vta_stream_run_number(void);

#endif
