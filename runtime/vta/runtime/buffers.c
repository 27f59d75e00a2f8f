/* Buffers in the memory that the CPU and VTA share, and the LOAD and STORE instructions that name them. */
#include "internal.h"

#include <stdlib.h>

typedef struct Buffer {
    struct Buffer *next;
    char *data;
    size_t bytes;
    vta_phy_addr_t address;
    uint64_t run_number;           /* of the last stream to use it */
    size_t stored_from, stored_to; /* by that stream */
} Buffer;

static Buffer *buffers; /* the most recently used first */
static VtaSpan written = {UINT64_MAX, 0};

static Buffer *find_buffer(const void *handle)
{
    for (Buffer **link = &buffers; *link; link = &(*link)->next) {
        Buffer *buffer = *link;
        if (buffer == handle) {
            *link = buffer->next;
            buffer->next = buffers;
            return buffers = buffer;
        }
    }
    return NULL;
}

static Buffer *buffer_part(const void *handle, uint64_t offset, uint64_t bytes)
{
    Buffer *buffer = find_buffer(handle);
    if (!buffer)
        vta_fail("%p is not a handle from VTABufferAlloc", handle);
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        vta_fail("%llu bytes at offset %llu go beyond a buffer of %llu", (unsigned long long)bytes,
                 (unsigned long long)offset, (unsigned long long)buffer->bytes);
    return buffer;
}

void *VTABufferAlloc(size_t bytes)
{
    Buffer *buffer = malloc(sizeof *buffer);
    char *data = VTAMemAlloc(bytes ? bytes : 1, 1);
    if (!buffer || !data)
        vta_fail("the driver has no %llu contiguous bytes for a buffer", (unsigned long long)bytes);
    *buffer = (Buffer){.next = buffers, .data = data, .bytes = bytes, .address = VTAMemGetPhyAddr(data)};
    return buffers = buffer;
}

void VTABufferFree(void *buffer)
{
    if (!buffer)
        return;
    Buffer *freed = buffer_part(buffer, 0, 0);
    if (freed->run_number == vta_stream_run_number())
        vta_fail("VTASynchronize is missing: a buffer is freed, and instructions that use it have not run");
    buffers = freed->next;
    VTAMemFree(freed->data);
    free(freed);
}

void *VTABufferCPUPtr(VTACommandHandle cmd, void *buffer)
{
    (void)cmd;
    const Buffer *found = find_buffer(buffer);
    return found ? found->data : buffer;
}

VtaSpan vta_take_written(void)
{
    VtaSpan span = written;
    written = (VtaSpan){UINT64_MAX, 0};
    return span;
}

static void show_to_device(const Buffer *buffer, size_t offset, size_t bytes)
{
    uint64_t first = (uint64_t)buffer->address + offset;
    if (first < written.first)
        written.first = first;
    if (first + bytes > written.end)
        written.end = first + bytes;
    VTAFlushCache(buffer->data + offset, buffer->address + (vta_phy_addr_t)offset, (int)bytes);
}

static void show_to_cpu(const Buffer *buffer, size_t offset, size_t bytes)
{
    if (buffer->run_number == vta_stream_run_number() && offset < buffer->stored_to &&
        offset + bytes > buffer->stored_from)
        vta_fail("VTASynchronize is missing: the CPU reads a buffer, and a STORE to it has not run");
    VTAInvalidateCache(buffer->data + offset, buffer->address + (vta_phy_addr_t)offset, (int)bytes);
}

void VTABufferCopy(const void *from, size_t from_offset, void *to, size_t to_offset, size_t bytes, int kind)
{
    if (kind < VTA_MEMCPY_H2D || kind > VTA_MEMCPY_D2D)
        vta_fail("a copy's kind is %d, but can be 1, 2 or 3", kind);
    const Buffer *source = kind & VTA_MEMCPY_D2H ? buffer_part(from, from_offset, bytes) : NULL;
    const Buffer *destination = kind & VTA_MEMCPY_H2D ? buffer_part(to, to_offset, bytes) : NULL;
    const char *data = (source ? source->data : (const char *)from) + from_offset;
    if (source)
        show_to_cpu(source, from_offset, bytes);
    if (destination) {
        VTAMemCopyFromHost(destination->data + to_offset, data, bytes);
        show_to_device(destination, to_offset, bytes);
    } else {
        VTAMemCopyToHost((char *)to + to_offset, data, bytes);
    }
}

static void barrier(void (*show)(const Buffer *, size_t, size_t), void *handle, uint32_t elem_bits, uint32_t start,
                    uint32_t extent)
{
    uint64_t elem_bytes = ((uint64_t)elem_bits + 7) / 8, offset = start * elem_bytes, bytes = extent * elem_bytes;
    if (find_buffer(handle)) /* TVM's code also puts barriers on plain memory */
        show(buffer_part(handle, offset, bytes), (size_t)offset, (size_t)bytes);
}

void VTAReadBarrier(VTACommandHandle cmd, void *buffer, uint32_t elem_bits, uint32_t start, uint32_t extent)
{
    (void)cmd;
    if (!vta_debugging(VTA_DEBUG_SKIP_READ_BARRIER))
        barrier(show_to_device, buffer, elem_bits, start, extent);
}

void VTAWriteBarrier(VTACommandHandle cmd, void *buffer, uint32_t elem_bits, uint32_t start, uint32_t extent)
{
    (void)cmd;
    if (!vta_debugging(VTA_DEBUG_SKIP_WRITE_BARRIER))
        barrier(show_to_cpu, buffer, elem_bits, start, extent);
}

static void note_use(Buffer *buffer, size_t from, size_t to, bool is_store)
{
    if (buffer->run_number != vta_stream_run_number()) {
        buffer->run_number = vta_stream_run_number();
        buffer->stored_from = buffer->bytes;
        buffer->stored_to = 0;
    }
    if (is_store && from < buffer->stored_from)
        buffer->stored_from = from;
    if (is_store && to > buffer->stored_to)
        buffer->stored_to = to;
}

static void add_transfer(uint32_t opcode, const void *handle, uint32_t elem_offset, VtaTransfer transfer)
{
    uint32_t elem_bytes = vta_element_bytes(transfer.memory);
    bool is_store = opcode == VTA_OPCODE_STORE;
    if (!elem_bytes || transfer.memory == VTA_MEM_ID_UOP || (transfer.memory == VTA_MEM_ID_OUT) != is_store)
        vta_fail("a %s cannot name memory %lu", is_store ? "STORE" : "LOAD", (unsigned long)transfer.memory);
    uint64_t offset = (uint64_t)elem_offset * elem_bytes, bytes = vta_transfer_span(&transfer) * elem_bytes;
    Buffer *buffer = buffer_part(handle, offset, bytes);
    uint64_t base = buffer->address / elem_bytes + (uint64_t)elem_offset;
    if (buffer->address % elem_bytes || base > UINT32_MAX)
        vta_fail("no instruction can address elements of %lu bytes in a buffer at 0x%llx", (unsigned long)elem_bytes,
                 (unsigned long long)buffer->address);
    transfer.dram_base = (uint32_t)base;
    vta_stream_make_room();
    note_use(buffer, (size_t)offset, (size_t)(offset + bytes), is_store);
    vta_stream_add((VtaInstruction){.opcode = opcode, .transfer = transfer});
}

void VTALoadBuffer2D(VTACommandHandle cmd, void *buffer, uint32_t elem_offset, uint32_t x_size, uint32_t y_size,
                     uint32_t x_stride, uint32_t x_pad_before, uint32_t y_pad_before, uint32_t x_pad_after,
                     uint32_t y_pad_after, uint32_t sram_index, uint32_t memory)
{
    (void)cmd;
    add_transfer(VTA_OPCODE_LOAD, buffer, elem_offset,
                 (VtaTransfer){.memory = memory,
                               .sram_base = sram_index,
                               .y_size = y_size,
                               .x_size = x_size,
                               .x_stride = x_stride,
                               .pad_top = y_pad_before,
                               .pad_bottom = y_pad_after,
                               .pad_left = x_pad_before,
                               .pad_right = x_pad_after});
}

void VTAStoreBuffer2D(VTACommandHandle cmd, uint32_t sram_index, uint32_t memory, void *buffer, uint32_t elem_offset,
                      uint32_t x_size, uint32_t y_size, uint32_t x_stride)
{
    (void)cmd;
    add_transfer(
        VTA_OPCODE_STORE, buffer, elem_offset,
        (VtaTransfer){
            .memory = memory, .sram_base = sram_index, .y_size = y_size, .x_size = x_size, .x_stride = x_stride});
}
