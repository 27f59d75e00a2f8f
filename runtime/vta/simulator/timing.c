/* The time of transfers. Memory answers bursts in order, VTA_LATENCY cycles after each, at a beat a cycle. Fetch and
 * all loads share its read channel, with several bursts in flight; a store has one. */
#include "machine.h"

enum { BURST_BEATS = 256, BURSTS_IN_FLIGHT = 16, CYCLES_TO_ASK = 2, LOAD_CYCLES = 5, STORE_BURST_CYCLES = 2 };

static struct {
    uint64_t free, burst_beats; /* when it has answered all that has been asked; the size of the last bursts */
} reads;

void vta_time_run(void)
{
    reads.free = 0;
}

static uint64_t divide_up(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

/* Fetch and micro-ops have the right of way, and so wait only for the bursts in flight. */
uint64_t vta_time_read(uint64_t start, uint64_t rows, uint64_t row_bytes, bool goes_first)
{
    uint64_t row_beats = divide_up(row_bytes, BUS_BYTES), beats = rows * row_beats;
    uint64_t first_beat = later(start + VTA_LATENCY, reads.free);
    reads.free = first_beat + beats;
    if (goes_first)
        return earlier(first_beat, start + VTA_LATENCY + BURSTS_IN_FLIGHT * reads.burst_beats) + beats;
    reads.burst_beats = earlier(row_beats, BURST_BEATS);
    uint64_t waves = (rows - 1) * (VTA_LATENCY + row_beats + CYCLES_TO_ASK) / BURSTS_IN_FLIGHT;
    return later(reads.free, start + VTA_LATENCY + later(waves, (rows - 1) * CYCLES_TO_ASK) + row_beats);
}

/* Padding is written in the cycles that bring no data. */
uint64_t vta_time_transfer(uint64_t start, const VtaTransfer *transfer, uint64_t padding)
{
    uint64_t row_bytes = (uint64_t)transfer->x_size * vta_element_bytes(transfer->memory), rows = transfer->y_size;
    uint64_t row_beats = divide_up(row_bytes, BUS_BYTES);
    if (transfer->memory == VTA_MEM_ID_OUT) {
        uint64_t bursts = divide_up(row_beats, BURST_BEATS);
        return start + rows * (bursts * (VTA_LATENCY + STORE_BURST_CYCLES - 1) + row_beats + transfer->x_size) + 1;
    }
    bool is_uop = transfer->memory == VTA_MEM_ID_UOP;
    return later(vta_time_read(start, rows, row_bytes, is_uop), start + rows * row_beats + padding) + LOAD_CYCLES -
           is_uop;
}
