/* Copies `a` for as long as it equals `b`, and returns how many of the `count` bytes that was. If the three are aligned
 * alike, it takes eight at a time. `to` may overlap what has been read. */
TENON_INLINE bool tenon_copy_equal_word(uint8_t *to, const uint8_t *a, const uint8_t *b)
{
    uint64_t first, second;
    TENON_COPY(&first, TENON_KNOWN_ALIGNED(a, 8), 8);
    TENON_COPY(&second, TENON_KNOWN_ALIGNED(b, 8), 8);
    if (first != second)
        return false;
    TENON_COPY(TENON_KNOWN_ALIGNED(to, 8), &first, 8);
    return true;
}

TENON_KERNEL intptr_t tenon_copy_equal(void *target, const void *first, const void *second, intptr_t count)
{
    uint8_t *to = target, *const end = to + count;
    const uint8_t *a = first, *b = second;
    if (count >= 16 && (((uintptr_t)to ^ (uintptr_t)a) | ((uintptr_t)to ^ (uintptr_t)b)) % 8 == 0) {
        for (; (uintptr_t)to % 8; *to++ = *a++, b++)
            if (*a != *b)
                goto differ;
#define TENON_WORD(offset)                                                   \
    if (!tenon_copy_equal_word(to + (offset), a + (offset), b + (offset))) { \
        to += (offset), a += (offset), b += (offset);                        \
        goto bytes;                                                          \
    }
        for (uint8_t *const last = to + (end - to) / 64 * 64; to != last; to += 64, a += 64, b += 64) {
            TENON_WORD(0)
            TENON_WORD(8) TENON_WORD(16) TENON_WORD(24) TENON_WORD(32) TENON_WORD(40) TENON_WORD(48) TENON_WORD(56)
        }
        for (; end - to >= 8; to += 8, a += 8, b += 8)
            TENON_WORD(0)
#undef TENON_WORD
    }
bytes:
    while (to != end && *a == *b++)
        *to++ = *a++;
differ:
    return to - (uint8_t *)target;
}
