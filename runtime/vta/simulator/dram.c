/* The memory that the CPU and VTA share: blocks of whole pages, at the lowest physical addresses that are free. */
#include "machine.h"

/* If 0, the CPU has a copy of each block, which meets the device's only where it is flushed or invalidated. */
#ifndef VTA_COHERENT
#define VTA_COHERENT 1
#endif

/* A STORE writes whole elements of OUT, so no finer history is needed. */
enum { HISTORY_BYTES = 1 << VTA_LOG_INP_BYTES, COPIES = VTA_COHERENT ? 1 : 2 };
enum { PAGE_BYTES = VTA_LOG_WGT_BYTES > 12 ? 1 << VTA_LOG_WGT_BYTES : 4096, LARGEST_BLOCK_BYTES = 32 << 20 };

typedef struct Block {
    struct Block *next;
    uint64_t address, bytes;
    uint8_t *data, *dram; /* as the CPU sees it, and as the device does */
    History *history;
} Block;

static Block *blocks; /* by address */

static uint64_t whole_pages(uint64_t bytes)
{
    return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

void *VTAMemAlloc(size_t bytes, int cached)
{
    (void)cached;
    if (!bytes || bytes > LARGEST_BLOCK_BYTES)
        return NULL;
    uint64_t address = PAGE_BYTES;
    Block **link = &blocks;
    for (; *link && address + bytes > (*link)->address; link = &(*link)->next)
        address = (*link)->address + whole_pages((*link)->bytes);

    Block *block = malloc(sizeof *block);
    uint8_t *data = aligned_alloc(PAGE_BYTES, (size_t)whole_pages(bytes * COPIES));
    History *history = calloc(bytes / HISTORY_BYTES + 1, sizeof *history);
    if (!block || !data || !history || address + bytes > UINT32_MAX) {
        free(block);
        free(data);
        free(history);
        return NULL;
    }
    *block = (Block){*link,  address, bytes, memset(data, NEVER_WRITTEN, bytes * COPIES), data + bytes * (COPIES - 1),
                     history};
    *link = block;
    tenon_simulator_note_memory(block->dram, bytes);
    return data;
}

static Block **block_holding(const void *data, size_t bytes)
{
    for (Block **link = &blocks; *link; link = &(*link)->next) {
        uintptr_t offset = (uintptr_t)data - (uintptr_t)(*link)->data;
        if (offset <= (*link)->bytes - (bytes > 0) && bytes <= (*link)->bytes - offset)
            return link;
    }
    vta_fault("%lu bytes at %p are not within a block from VTAMemAlloc", (unsigned long)bytes, data);
}

void VTAMemFree(void *data)
{
    Block **link = block_holding(data, 1), *block = *link;
    *link = block->next;
    free(block->data);
    free(block->history);
    free(block);
}

vta_phy_addr_t VTAMemGetPhyAddr(void *data)
{
    const Block *block = *block_holding(data, 1);
    return (vta_phy_addr_t)(block->address + (uint64_t)((uint8_t *)data - block->data));
}

void VTAMemCopyFromHost(void *to, const void *from, size_t bytes)
{
    block_holding(to, bytes);
    memmove(to, from, bytes);
}

void VTAMemCopyToHost(void *to, const void *from, size_t bytes)
{
    block_holding(from, bytes);
    memmove(to, from, bytes);
}

static uint8_t *dram_behind(const void *data, int bytes)
{
    const Block *block = *block_holding(data, (size_t)bytes);
    return block->dram + ((const uint8_t *)data - block->data);
}

void VTAFlushCache(void *data, vta_phy_addr_t address, int bytes)
{
    (void)address;
    if (!VTA_COHERENT)
        memcpy(dram_behind(data, bytes), data, (size_t)bytes);
}

void VTAInvalidateCache(void *data, vta_phy_addr_t address, int bytes)
{
    (void)address;
    if (!VTA_COHERENT)
        memcpy(data, dram_behind(data, bytes), (size_t)bytes);
}

static const Block *block_at(uint64_t address, uint64_t bytes)
{
    for (const Block *block = blocks; block && block->address <= address; block = block->next)
        if (address + bytes <= block->address + block->bytes)
            return block;
    vta_fault("%" PRIu64 " bytes of DRAM at 0x%" PRIx64 " are not within one buffer", bytes, address);
}

const uint8_t *vta_dram_fetch(uint64_t address, uint64_t bytes)
{
    const Block *block = block_at(address, bytes);
    return block->dram + (address - block->address);
}

uint8_t *vta_dram_access(uint64_t address, uint64_t bytes, bool writes)
{
    const Block *block = block_at(address, bytes);
    uint64_t offset = address - block->address;
    for (uint64_t index = offset / HISTORY_BYTES; index * HISTORY_BYTES < offset + bytes; index++)
        vta_access(&block->history[index], writes, "DRAM", block->address + index * HISTORY_BYTES);
    if (writes)
        tenon_simulator_note_write(block->dram + offset, (size_t)bytes);
    return block->dram + offset;
}
