/* Flags such as -ffast-math would undo rounding, tests for NaN and exact division, so they do not apply here. */
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(precise, on)
#pragma clang diagnostic pop
#pragma clang fp reassociate(off)
#pragma STDC FP_CONTRACT DEFAULT
#elif defined(__GNUC__) && !__GCC_IEC_559
#pragma GCC optimize("no-unsafe-math-optimizations", "no-associative-math", "no-reciprocal-math")
#pragma GCC optimize("no-finite-math-only", "signed-zeros", "no-single-precision-constant")
#endif

/* Clang ignores `float_control` on some CPUs. So NaN is told by its bits, and divisors and infinities are hidden. */
#if defined(__clang__) && __FINITE_MATH_ONLY__
#define TENON_ASSUMES_FINITE
#endif
#if !defined(TENON_ASSUMES_FINITE) && \
    (!defined(__clang__) || defined(__x86_64__) || (defined(__riscv) && __clang_major__ >= 19))
#define TENON_HIDE(value) (void)0
#elif defined(__aarch64__) || (defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2)
#define TENON_HIDE(value) __asm__ volatile("" : "+w"(value))
#else
#define TENON_HIDE(value) __asm__ volatile("" : "+m"(value))
#endif
