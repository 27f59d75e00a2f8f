/* Main memory, where only a fence orders Gemmini against the CPU, or a mvin after a mvout.
 *
 * A mvin may happen at any time up to the next fence, so its bytes must keep their values until then. A mvout may
 * happen as late as that fence, so it does. */
#include "guard.h"
#include "machine.h"

enum { BUCKET_COUNT = 4096 };

static Page *buckets[BUCKET_COUNT], *pages_in_use, *spare_pages;
static uint64_t last_load, last_fenced_load;

static Page **bucket_of(const uint8_t *base)
{
    return &buckets[(uintptr_t)base / PAGE_BYTES % BUCKET_COUNT];
}

static Page *new_page(uint8_t *base)
{
    Page *page = spare_pages;
    if (page)
        spare_pages = page->next;
    else if ((page = aligned_alloc(PAGE_BYTES, sizeof *page)))
        memset(page, 0, sizeof *page);
    else
        gemmini_fault("the host is out of memory");
    page->base = base;
    page->used_from = PAGE_BYTES;
    page->used_to = 0;
    page->has_results = false;
    page->next = pages_in_use;
    page->next_in_bucket = *bucket_of(base);
    return pages_in_use = *bucket_of(base) = page;
}

/* The part of a transfer that lies in one page. */
typedef struct Piece {
    Page *page;
    int from, to;
} Piece;

static Piece first_piece(uint64_t address, int bytes)
{
    int from = (int)(address % PAGE_BYTES), to = smaller(from + bytes, PAGE_BYTES);
    uint8_t *base = (uint8_t *)(uintptr_t)(address - (uint64_t)from);
    Page *page = *bucket_of(base);
    while (page && page->base != base)
        page = page->next_in_bucket;
    if (!page)
        page = new_page(base);
    page->used_from = smaller(page->used_from, from);
    page->used_to = to > page->used_to ? to : page->used_to;
    return (Piece){page, from, to};
}

static void check_unchanged(const Page *page, int at)
{
    if (page->value[at] != page->base[at])
        gemmini_fault("a fence is missing: the CPU changed %p, which a mvin may not have read yet",
                      (void *)(page->base + at));
}

void gemmini_memory_read(void *to, uint64_t address, int bytes, uint64_t load)
{
    last_load = load;
    for (int done = 0; done < bytes;) {
        Piece piece = first_piece(address + (uint64_t)done, bytes - done);
        Page *page = piece.page;
        gemmini_guard_lift(page);
        for (int at = piece.from; at < piece.to; at++) {
            if (page->use[at] == BYTE_IS_RESULT)
                gemmini_fault("a fence is missing: it reads %p, which a mvout may not have written yet",
                              (void *)(page->base + at));
            if (page->use[at] != BYTE_UNUSED)
                check_unchanged(page, at);
            page->use[at] = (uint32_t)(load - last_fenced_load);
            ((uint8_t *)to)[done++] = page->value[at] = page->base[at];
        }
    }
}

void gemmini_memory_write(uint64_t address, const void *from, int bytes, uint64_t after_load)
{
    for (int done = 0; done < bytes;) {
        Piece piece = first_piece(address + (uint64_t)done, bytes - done);
        Page *page = piece.page;
        if (!page->has_results)
            gemmini_guard_add(page);
        page->has_results = true;
        for (int at = piece.from; at < piece.to; at++) {
            uint32_t use = page->use[at];
            if (use != BYTE_UNUSED && use != BYTE_IS_RESULT && last_fenced_load + use > after_load)
                gemmini_fault("a fence is missing: it writes %p, which a mvin may not have read yet",
                              (void *)(page->base + at));
            page->use[at] = BYTE_IS_RESULT;
            page->value[at] = ((const uint8_t *)from)[done++];
        }
    }
}

static void note_results(const Page *page)
{
    for (int at = page->used_from; page->has_results && at < page->used_to; at++) {
        int from = at;
        while (at < page->used_to && page->use[at] == BYTE_IS_RESULT)
            at++;
        if (at > from)
            tenon_simulator_note_write(page->base + from, (size_t)(at - from));
    }
}

void gemmini_memory_fence(void)
{
    gemmini_guard_end();
    while (pages_in_use) {
        Page *page = pages_in_use;
        note_results(page);
        for (int at = page->used_from; at < page->used_to; at++) {
            if (page->use[at] == BYTE_IS_RESULT)
                page->base[at] = page->value[at];
            else if (page->use[at] != BYTE_UNUSED)
                check_unchanged(page, at);
            page->use[at] = BYTE_UNUSED;
        }
        *bucket_of(page->base) = NULL;
        pages_in_use = page->next;
        page->next = spare_pages;
        spare_pages = page;
    }
    last_fenced_load = last_load;
}
