/* On a Cortex-M0, GCC frees a frame by popping it into registers that it tells the caller are unchanged. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__thumb__) && !defined(__thumb2__)
#pragma GCC optimize("no-ipa-ra")
#endif
#ifndef TENON_BASE_REGISTER
#define TENON_BASE_REGISTER "+r"
#endif
#ifndef TENON_KERNEL_ATTRIBUTES
#define TENON_KERNEL_ATTRIBUTES
#endif
#ifdef TENON_FEATURES /* so that the file compiles without flags for its CPU */
#define TENON_TARGET __attribute__((target(TENON_FEATURES)))
#else
#define TENON_TARGET
#endif
#ifdef __GNUC__
#define TENON_INLINE static inline __attribute__((always_inline, unused)) TENON_TARGET
#define TENON_KERNEL static __attribute__((noinline)) TENON_TARGET TENON_KERNEL_ATTRIBUTES
/* Else the compiler adds a buffer's offset to each access, where it may not fit. */
#define TENON_OWN_BASE(pointer) __asm__("" : "+r"(pointer))
/* The same in each iteration of a loop, so that no address is computed before it. */
#define TENON_FRESH_BASE(pointer) __asm__ volatile("" : TENON_BASE_REGISTER(pointer))
/* Whole tiles are computed, with elements that were never written and on which no result depends. */
#define TENON_ANY_VALUES(array) __asm__("" : "=m"(array))
/* A few bytes are moved without a call, even under -fno-builtin. */
#define TENON_COPY __builtin_memcpy
#define TENON_KNOWN_ALIGNED __builtin_assume_aligned
#else
#define TENON_COPY memcpy
#define TENON_KNOWN_ALIGNED(pointer, bytes) (pointer)
#define TENON_INLINE static inline
#define TENON_KERNEL static
#define TENON_OWN_BASE(pointer) (void)0
#define TENON_FRESH_BASE(pointer) (void)0
#define TENON_ANY_VALUES(array) (void)0
#endif
