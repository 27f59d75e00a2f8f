/* Words must be aligned. A copy goes forward, so it may move its bytes to a lower place. */
#ifdef __GNUC__
typedef uint32_t __attribute__((may_alias)) tenon_word;
#define TENON_EIGHT_AT_A_TIME _Pragma("GCC unroll 8")
#else
typedef uint32_t tenon_word;
#define TENON_EIGHT_AT_A_TIME
#endif

TENON_INLINE void tenon_copy_words(void *to, const void *from, int32_t count)
{
    TENON_EIGHT_AT_A_TIME
    for (int32_t i = 0; i < count; i++)
        ((volatile tenon_word *)to)[i] = ((const tenon_word *)from)[i]; /* or it would become a call again */
}

TENON_INLINE void tenon_fill_words(void *to, uint32_t word, int32_t count)
{
    TENON_EIGHT_AT_A_TIME
    for (int32_t i = 0; i < count; i++)
        ((volatile tenon_word *)to)[i] = word;
}

TENON_INLINE void tenon_copy_bytes(void *to, const void *from, int32_t count)
{
    volatile uint8_t *target = (volatile uint8_t *)to;
    const uint8_t *source = (const uint8_t *)from, *const end = source + count / 4 * 4;
#if defined(__GNUC__) && defined(__ARM_FEATURE_UNALIGNED)
    typedef uint32_t __attribute__((may_alias, aligned(1))) any_word;
#pragma GCC unroll 4
    for (; source != end; source += 4, target += 4)
        *(volatile any_word *)target = *(const any_word *)source;
#endif
    for (; source != end; source += 4, target += 4) {
        const uint8_t a = source[0], b = source[1], c = source[2], d = source[3];
        target[0] = a, target[1] = b, target[2] = c, target[3] = d;
    }
    for (int32_t i = 0; i < count % 4; i++)
        target[i] = source[i];
}
