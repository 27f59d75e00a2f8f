/* The most that one core can do with the instructions that this file is compiled for. */
#include <stdint.h>

/* Four runs of addresses at once keep more reads in flight than one does. The sum is only there to be used. */
uint64_t read_memory(const void *memory, int bytes)
{
    enum { RUNS = 4 };
    typedef uint64_t Words __attribute__((vector_size(32), aligned(1)));
    const Words *words = memory;
    Words sum = {0};
    for (int length = bytes / RUNS / (int)sizeof sum, i = 0; i < length; i++)
        sum += words[i] + words[length + i] + words[2 * length + i] + words[3 * length + i];
    return sum[0] + sum[1] + sum[2] + sum[3];
}

/* Independent multiply-adds, all in registers. Each function returns how many operations it did, a multiply-add being
 * two. Only x86-64 has them. */
#if defined(__AVX2__) && defined(__FMA__)

#ifdef __AVX512F__
#define VECTOR "%%zmm"
enum { VECTOR_BYTES = 64 };
#else
#define VECTOR "%%ymm"
enum { VECTOR_BYTES = 32 };
#endif

enum { ROUNDS = 20000, SUMS = 12 };

/* Registers 0 to 11 hold sums, 13 a product, and 14 and 15 the operands. */
#define REPEAT(step)                                                                                                  \
    int64_t rounds = ROUNDS;                                                                                          \
    __asm__ volatile("vzeroall\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n.endr\n"                            \
                     "dec %0\njnz 1b\nvzeroupper"                                                                     \
                     : "+r"(rounds)                                                                                   \
                     :                                                                                                \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                       "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")
#define OPERANDS " " VECTOR "14, " VECTOR "15, " VECTOR

int peak_f32(void)
{
    REPEAT("vfmadd231ps" OPERANDS "\\sum");
    return 2 * ROUNDS * SUMS * VECTOR_BYTES / 4;
}

int peak_int8(void)
{
#if defined(__AVX512VNNI__)
    REPEAT("vpdpbusd" OPERANDS "\\sum");
#elif defined(__AVXVNNI__)
    REPEAT("%{vex%} vpdpbusd" OPERANDS "\\sum");
#else
    REPEAT("vpmaddubsw" OPERANDS "13\nvpmaddwd " VECTOR "13, " VECTOR "15, " VECTOR "13\n"
           "vpaddd " VECTOR "13, " VECTOR "\\sum, " VECTOR "\\sum");
#endif
    return 2 * ROUNDS * SUMS * VECTOR_BYTES;
}

#endif
