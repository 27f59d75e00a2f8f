/* VTA's driver where the CPU's instructions are counted: see clock/clock.h. Starting a run and waiting for it count as
 * one instruction each, and caches are coherent. */
#include "clock/clock.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <vta/driver.h>

enum { PAGE_BYTES = 4096 };

VTADeviceHandle VTADeviceAlloc(void)
{
    static char device;
    return &device;
}

void VTADeviceFree(VTADeviceHandle device)
{
    (void)device;
}

int VTADeviceRun(VTADeviceHandle device, vta_phy_addr_t instructions, uint32_t count, uint32_t wait_cycles)
{
    (void)device, (void)instructions, (void)count, (void)wait_cycles;
    TENON_DEVICE_CALL();
    TENON_DEVICE_CALL();
    return 0;
}

void *VTAMemAlloc(size_t bytes, int cached)
{
    (void)cached;
    void *data = memalign(PAGE_BYTES, bytes);
    if (data)
        tenon_clock_add_memory(data, bytes);
    return data;
}

void VTAMemFree(void *data)
{
    free(data);
}

vta_phy_addr_t VTAMemGetPhyAddr(void *data)
{
    return (vta_phy_addr_t)(uintptr_t)data;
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
    (void)data, (void)address, (void)bytes;
}

void VTAInvalidateCache(void *data, vta_phy_addr_t address, int bytes)
{
    (void)data, (void)address, (void)bytes;
}
