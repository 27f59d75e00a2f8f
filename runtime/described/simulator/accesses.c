/* What the device has touched since the last fence, a page at a time. Two queues that touch the same bytes, one of them
 * to write, race unless a token or an interlock orders them.
 *
 * The CPU is ordered by fences alone. So the device's results in its memory are held back until the fence, with junk in
 * their place, and it is a fault if the CPU changes any byte that the device has used. */
#include "machine.h"

#include <string.h>

enum { PAGE_BYTES = 256, BUCKETS = sizeof(void *) > 4 ? 1 << 16 : 1 << 10, CHUNK = 32 };
enum { UNUSED, READ, HELD, SHOWN }; /* a result is shown again while a later call uses it */

typedef struct Access {
    struct Access *next;
    const char *name;
    Moment visible;
    uint16_t from, to;
    uint8_t queue;
    bool writes, has_landed; /* another queue has used it since */
} Access;

typedef struct Page {
    struct Page *next, *next_in_bucket;
    uint8_t *base;
    Access *accesses;
    int used_from, used_to;
    uint8_t state[PAGE_BYTES], value[PAGE_BYTES];
} Page;

/* The part of an operand's row that lies in one page. */
typedef struct Piece {
    Call *call;
    const TenonOperand *operand;
    Page *page;
    int from, to;
} Piece;

static Page *buckets[BUCKETS], *pages, *spare_pages;
static Access *spare_accesses;

static Page **bucket_of(const uint8_t *base)
{
    return &buckets[(uintptr_t)base / PAGE_BYTES % BUCKETS];
}

static Page *page_at(uint8_t *base)
{
    Page *page = *bucket_of(base);
    while (page && page->base != base)
        page = page->next_in_bucket;
    if (page)
        return page;
    for (Page *chunk = spare_pages ? NULL : port_allocate(CHUNK * sizeof *chunk), *each = chunk;
         chunk && each < chunk + CHUNK; spare_pages = each++)
        *each = (Page){.next = spare_pages};
    page = spare_pages;
    spare_pages = page->next;
    page->next = pages;
    page->next_in_bucket = *bucket_of(base);
    page->base = base;
    page->used_from = PAGE_BYTES;
    page->used_to = 0;
    return pages = *bucket_of(base) = page;
}

static void drop_access(Access **link)
{
    Access *access = *link;
    *link = access->next;
    access->next = spare_accesses;
    spare_accesses = access;
}

static void add_access(Page *page, Access access)
{
    for (Access *chunk = spare_accesses ? NULL : port_allocate(CHUNK * sizeof *chunk), *each = chunk;
         chunk && each < chunk + CHUNK; spare_accesses = each++)
        each->next = spare_accesses;
    Access *added = spare_accesses;
    spare_accesses = added->next;
    *added = access;
    added->next = page->accesses;
    page->accesses = added;
}

static bool is_cpus(const TenonOperand *operand)
{
    return operand->memory < 0 || tenon_device.memories[operand->memory].is_shared;
}

/* Dimensions from `rank` on have been joined into runs of `bytes`. */
static void visit_rows(Piece piece, uintptr_t at, int rank, size_t bytes, void (*visit)(const Piece *))
{
    const TenonOperand *operand = piece.operand;
    for (long i = 0; rank && i < operand->extents[rank - 1]; i++)
        visit_rows(piece, at + (uintptr_t)(i * operand->strides[rank - 1] * operand->element_bytes), rank - 1, bytes,
                   visit);
    for (uintptr_t end = at + bytes; !rank && at < end; at += (uintptr_t)(piece.to - piece.from)) {
        piece.from = (int)(at % PAGE_BYTES);
        piece.to = end - at < (size_t)(PAGE_BYTES - piece.from) ? piece.from + (int)(end - at) : PAGE_BYTES;
        piece.page = page_at((uint8_t *)(at - (uintptr_t)piece.from));
        visit(&piece);
    }
}

static void visit_pieces(const Call *call, const TenonOperand *operand, void (*visit)(const Piece *))
{
    int rank = operand->rank;
    long elements = 1;
    while (rank && (operand->strides[rank - 1] == elements || operand->extents[rank - 1] == 1))
        elements *= operand->extents[--rank];
    if (operand->memory != TENON_IN_LOCAL)
        visit_rows((Piece){(Call *)call, operand, NULL, 0, 0}, (uintptr_t)operand->data, rank,
                   (size_t)(elements * operand->element_bytes), visit);
}

/* 0 if it has no elements. */
static long span_bytes(const TenonOperand *operand)
{
    long last = 0;
    for (int i = 0; i < operand->rank; i++) {
        if (operand->extents[i] < 1)
            return 0;
        last += (operand->extents[i] - 1) * operand->strides[i];
    }
    return (last + 1) * operand->element_bytes;
}

static void check_range(const Call *call, const TenonOperand *operand)
{
    const TenonMemory *memory = &tenon_device.memories[operand->memory];
    long first = (long)((uintptr_t)operand->data - (uintptr_t)memory->data), bytes = span_bytes(operand);
    if (bytes && first < 0)
        device_fault("%s of %s begins before %s does", operand->name, call->name, memory->name);
    if (bytes && first + bytes > (long)memory->bytes)
        device_fault("%s of %s is bytes %ld to %ld of %s, which has %ld", operand->name, call->name, first,
                     first + bytes - 1, memory->name, (long)memory->bytes);
}

static bool overlaps(const Piece *piece, const Access *access)
{
    return access->from < piece->to && piece->from < access->to;
}

static bool conflicts(const Piece *piece, const Access *access)
{
    return overlaps(piece, access) && (access->writes || piece->operand->is_written);
}

static void interlock(const Piece *piece)
{
    for (const Access *access = piece->page->accesses; access; access = access->next)
        if (access->queue != piece->call->queue && conflicts(piece, access))
            follow(&piece->call->start, &access->visible);
}

void accesses_interlock(Call *call)
{
    for (const TenonOperand *operand = call->operands; operand < call->operands + call->count; operand++) {
        if (operand->memory >= 0)
            check_range(call, operand);
        if (tenon_device.is_interlocked && !is_cpus(operand))
            visit_pieces(call, operand, interlock);
    }
}

static void report_race(const Piece *piece, const Access *access)
{
    const TenonOperand *operand = piece->operand;
    const TenonMemory *memory = operand->memory < 0 ? NULL : &tenon_device.memories[operand->memory];
    const uint8_t *byte = piece->page->base + (access->from > piece->from ? access->from : piece->from);
    const char *name = piece->call->name, *verb = operand->is_written ? "writes" : "reads";
    const char *queue = tenon_device.queues[access->queue].name, *doing = access->writes ? "writing" : "reading";
#define RACE(place) "a fence or a token is missing: %s %s its %s in " place ", which %s on the queue %s may still be %s"
    if (memory)
        device_fault(RACE("row %ld of %s"), name, verb, operand->name,
                     (long)((size_t)(byte - memory->data) / memory->row_bytes), memory->name, access->name, queue,
                     doing);
    device_fault(RACE("main memory"), name, verb, operand->name, access->name, queue, doing);
}

static void check_unchanged(const Page *page, int at)
{
    uint8_t expected = page->state[at] == HELD ? (uint8_t)~page->value[at] : page->value[at];
    if (page->state[at] != UNUSED && page->base[at] != expected)
        device_fault("a fence is missing: the CPU changed memory that the device may still be %s",
                     page->state[at] == READ ? "reading" : "writing");
}

static void begin_piece(const Piece *piece)
{
    const Call *call = piece->call;
    Page *page = piece->page;
    bool may_overtake = tenon_device.queues[call->queue].is_unordered && !is_cpus(piece->operand);
    for (Access *access = page->accesses; access; access = access->next) {
        if (!conflicts(piece, access))
            continue;
        if (access->queue == call->queue ? may_overtake && access->writes && !access->has_landed
                                         : access->visible.known[access->queue] > call->start.known[access->queue])
            report_race(piece, access);
        access->has_landed |= access->queue != call->queue;
    }
    for (int at = piece->from; is_cpus(piece->operand) && at < piece->to; at++) {
        check_unchanged(page, at);
        if (page->state[at] == HELD) {
            page->base[at] = page->value[at];
            page->state[at] = SHOWN;
        }
    }
}

void accesses_begin(const Call *call)
{
    for (int i = 0; i < call->count; i++)
        visit_pieces(call, &call->operands[i], begin_piece);
}

void accesses_note_locals(const Call *call)
{
    ClockMemory *local = tenon_clock_locals;
    for (const TenonOperand *operand = call->operands; operand < call->operands + call->count; operand++) {
        if (operand->memory != TENON_IN_LOCAL || !operand->is_written)
            continue;
        local->data = (uint8_t *)operand->data;
        local->bytes = (uint64_t)span_bytes(operand);
        tenon_simulator_note_write(local->data, (size_t)local->bytes);
        local++;
    }
}

/* Whatever conflicts with an access that this one covers, and follows, conflicts with this one too. */
static void end_piece(const Piece *piece)
{
    const Call *call = piece->call;
    Page *page = piece->page;
    bool writes = piece->operand->is_written;
    for (Access **link = &page->accesses; *link;) {
        const Access *old = *link;
        if (old->from >= piece->from && old->to <= piece->to && (writes || (old->queue == call->queue && !old->writes)))
            drop_access(link);
        else
            link = &(*link)->next;
    }
    add_access(page, (Access){NULL, call->name, call->visible, (uint16_t)piece->from, (uint16_t)piece->to,
                              (uint8_t)call->queue, writes, false});
    if (!is_cpus(piece->operand))
        return;
    page->used_from = piece->from < page->used_from ? piece->from : page->used_from;
    page->used_to = piece->to > page->used_to ? piece->to : page->used_to;
    for (int at = piece->from; at < piece->to; at++) {
        if (page->state[at] == HELD) /* by another operand of this call */
            continue;
        page->value[at] = page->base[at];
        page->state[at] = writes || page->state[at] == SHOWN ? HELD : READ;
        if (page->state[at] == HELD)
            page->base[at] = (uint8_t)~page->value[at];
    }
}

void accesses_end(const Call *call)
{
    for (int i = 0; i < call->count; i++)
        visit_pieces(call, &call->operands[i], end_piece);
}

void accesses_fence(void)
{
    while (pages) {
        Page *page = pages;
        for (int at = page->used_from; at < page->used_to; at++) {
            check_unchanged(page, at);
            if (page->state[at] == HELD) {
                page->base[at] = page->value[at];
                tenon_simulator_note_write(page->base + at, 1);
            }
            page->state[at] = UNUSED;
        }
        while (page->accesses)
            drop_access(&page->accesses);
        *bucket_of(page->base) = NULL;
        pages = page->next;
        page->next = spare_pages;
        spare_pages = page;
    }
}
