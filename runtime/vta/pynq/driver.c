/* VTA's driver ABI on a PYNQ board under Linux. UNTRIED ON HARDWARE: it follows the register map of VTA's Xilinx
 * design, and has run only against a file in place of the registers.
 *
 * Program the bitstream first, link with the board's -lcma, and run as root. */
#undef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#undef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64 /* NOLINT(bugprone-reserved-identifier) */
#include <vta/config.h>
#include <vta/driver.h>

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifndef VTA_BASE_ADDRESS
#if VTA_BOARD_ADDRESS == 0
#error "the design's TARGET is not pynq, ultra96 or zcu104; for another Xilinx board, define VTA_BASE_ADDRESS"
#endif
#define VTA_BASE_ADDRESS VTA_BOARD_ADDRESS
#endif
#if VTA_LOG_ACC_DEPTH > VTA_LOG_INP_DEPTH
#error "VTA's Xilinx design misreads micro-ops when ACC has more elements than INP; raise LOG_INP_BUFF_SIZE"
#endif
#ifndef VTA_REGISTER_FILE
#define VTA_REGISTER_FILE "/dev/mem"
#endif

/* PYNQ's allocator of contiguous memory. */
void *cma_alloc(uint32_t bytes, uint32_t cached);
void cma_free(void *data);
unsigned long cma_get_phy_addr(void *data);
void cma_flush_cache(void *data, unsigned int address, int bytes);
void cma_invalidate_cache(void *data, unsigned int address, int bytes);

/* Byte offsets. Each stage's block begins with its control register. */
enum {
    FETCH = 0x0000,
    FETCH_COUNT = FETCH + 0x10,
    FETCH_ADDRESS = FETCH + 0x18,
    LOAD = 0x1000,
    LOAD_INPUT_BASE = LOAD + 0x10,
    LOAD_WEIGHT_BASE = LOAD + 0x18,
    COMPUTE = 0x2000,
    COMPUTE_DONE = COMPUTE + 0x18,
    COMPUTE_UOP_BASE = COMPUTE + 0x20,
    COMPUTE_BIAS_BASE = COMPUTE + 0x28,
    STORE = 0x3000,
    STORE_OUTPUT_BASE = STORE + 0x10,
    REGISTER_BYTES = 0x4000
};
enum { START_ONCE = 0x01, START_AND_REPEAT = 0x81, DONE = 1, LARGEST_BLOCK_BYTES = 32 << 20 };

static volatile uint32_t *register_at(VTADeviceHandle device, int offset)
{
    return (volatile uint32_t *)device + offset / 4;
}

VTADeviceHandle VTADeviceAlloc(void)
{
    int file = open(VTA_REGISTER_FILE, O_RDWR | O_SYNC | O_CLOEXEC);
    void *registers =
        file < 0 ? MAP_FAILED
                 : mmap(NULL, REGISTER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)VTA_BASE_ADDRESS);
    if (registers == MAP_FAILED)
        perror("VTA driver: cannot map the registers in " VTA_REGISTER_FILE);
    if (file >= 0)
        close(file);
    return registers == MAP_FAILED ? NULL : registers;
}

void VTADeviceFree(VTADeviceHandle device)
{
    munmap(device, REGISTER_BYTES);
}

int VTADeviceRun(VTADeviceHandle device, vta_phy_addr_t instructions, uint32_t count, uint32_t wait_cycles)
{
    /* Instructions hold whole physical addresses, so every base is 0. */
    const struct {
        int offset;
        uint32_t value;
    } writes[] = {{FETCH_COUNT, count},     {FETCH_ADDRESS, (uint32_t)instructions},
                  {LOAD_INPUT_BASE, 0},     {LOAD_WEIGHT_BASE, 0},
                  {COMPUTE_UOP_BASE, 0},    {COMPUTE_BIAS_BASE, 0},
                  {STORE_OUTPUT_BASE, 0},   {FETCH, START_ONCE},
                  {LOAD, START_AND_REPEAT}, {COMPUTE, START_AND_REPEAT},
                  {STORE, START_AND_REPEAT}};
    atomic_thread_fence(memory_order_seq_cst);
    for (size_t index = 0; index < sizeof writes / sizeof *writes; index++)
        *register_at(device, writes[index].offset) = writes[index].value;

    /* The last run's "done" stays up until this one has begun. */
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    for (uint32_t poll = 0; poll < wait_cycles; poll++) {
        if (*register_at(device, COMPUTE_DONE) == DONE) {
            atomic_thread_fence(memory_order_seq_cst);
            return 0;
        }
    }
    return 1;
}

void *VTAMemAlloc(size_t bytes, int cached)
{
    void *data = bytes <= LARGEST_BLOCK_BYTES ? cma_alloc((uint32_t)bytes, (uint32_t)cached) : NULL;
    return data == MAP_FAILED ? NULL : data;
}

void VTAMemFree(void *data)
{
    cma_free(data);
}

vta_phy_addr_t VTAMemGetPhyAddr(void *data)
{
    return (vta_phy_addr_t)cma_get_phy_addr(data);
}

void VTAMemCopyFromHost(void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
}

void VTAMemCopyToHost(void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
}

void VTAFlushCache(void *data, vta_phy_addr_t address, int bytes)
{
    cma_flush_cache(data, (unsigned int)address, bytes);
}

void VTAInvalidateCache(void *data, vta_phy_addr_t address, int bytes)
{
    cma_invalidate_cache(data, (unsigned int)address, bytes);
}
