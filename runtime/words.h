/* For aligned bytes. A copy goes forward, so it may move its bytes to a lower place. */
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
