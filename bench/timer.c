/* Calls are timed from C, as Python's cost for each would swamp the small ones. Each function returns the seconds that
 * all the calls took, or -1 if one failed. Matrices are dense and row-major. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <stdint.h>
#include <time.h>

enum { ROW_MAJOR = 101, PLAIN = 111, PACKED = 151, ONE_OFFSET = 173 }; /* CBLAS's values */

typedef void *Pointer;
typedef void BlasF32(int order, int a_form, int b_form, int m, int n, int k, float alpha, Pointer a, int a_stride,
                     Pointer b, int b_stride, float beta, Pointer c, int c_stride);
typedef void PackedF32(int order, int a_form, int b_form, int m, int n, int k, Pointer a, int a_stride, Pointer b,
                       int b_stride, float beta, Pointer c, int c_stride);
typedef void BlasInt8(int order, int a_form, int b_form, int offset_form, int m, int n, int k, float alpha, Pointer a,
                      int a_stride, int8_t a_offset, Pointer b, int b_stride, int8_t b_offset, float beta, Pointer c,
                      int c_stride, const int32_t *c_offset);
typedef int OneDnnF32(char a_form, char b_form, int64_t m, int64_t n, int64_t k, float alpha, Pointer a,
                      int64_t a_stride, Pointer b, int64_t b_stride, float beta, Pointer c, int64_t c_stride);
typedef int OneDnnInt8(char a_form, char b_form, char offset_form, int64_t m, int64_t n, int64_t k, float alpha,
                       Pointer a, int64_t a_stride, int8_t a_offset, Pointer b, int64_t b_stride, int8_t b_offset,
                       float beta, Pointer c, int64_t c_stride, const int32_t *c_offset);
typedef int OneDnnExecute(Pointer primitive, Pointer stream, int count, Pointer arguments);

static const int32_t no_offset = 0;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

#define RETURN_TIME_OF(status)               \
    double start = now();                    \
    for (int call = 0; call < calls; call++) \
        if (status)                          \
            return -1;                       \
    return now() - start

static int32_t call_model(void (*run)(void), const Pointer *p, int count)
{
    switch (count) {
    case 3: return ((int32_t(*)(Pointer, Pointer, Pointer))run)(p[0], p[1], p[2]);
    case 4: return ((int32_t(*)(Pointer, Pointer, Pointer, Pointer))run)(p[0], p[1], p[2], p[3]);
    case 5: return ((int32_t(*)(Pointer, Pointer, Pointer, Pointer, Pointer))run)(p[0], p[1], p[2], p[3], p[4]);
    default: return -1;
    }
}

double time_model(void (*run)(void), const Pointer *arguments, int count, int calls)
{
    RETURN_TIME_OF(call_model(run, arguments, count));
}

double time_blas_f32(BlasF32 *gemm, int m, int n, int k, Pointer a, Pointer b, Pointer c, int calls)
{
    RETURN_TIME_OF((gemm(ROW_MAJOR, PLAIN, PLAIN, m, n, k, 1, a, k, b, n, 0, c, n), 0));
}

double time_packed_f32(PackedF32 *gemm, int m, int n, int k, Pointer a, Pointer b, Pointer c, int calls)
{
    RETURN_TIME_OF((gemm(ROW_MAJOR, PLAIN, PACKED, m, n, k, a, k, b, n, 0, c, n), 0));
}

double time_blas_int8(BlasInt8 *gemm, int b_form, int m, int n, int k, Pointer a, Pointer b, Pointer c, int calls)
{
    RETURN_TIME_OF((gemm(ROW_MAJOR, PLAIN, b_form, ONE_OFFSET, m, n, k, 1, a, k, 0, b, n, 0, 0, c, n, &no_offset), 0));
}

double time_onednn_f32(OneDnnF32 *gemm, int m, int n, int k, Pointer a, Pointer b, Pointer c, int calls)
{
    RETURN_TIME_OF(gemm('N', 'N', m, n, k, 1, a, k, b, n, 0, c, n));
}

double time_onednn_int8(OneDnnInt8 *gemm, int m, int n, int k, Pointer a, Pointer b, Pointer c, int calls)
{
    RETURN_TIME_OF(gemm('N', 'N', 'F', m, n, k, 1, a, k, 0, b, n, 0, 0, c, n, &no_offset));
}

double time_onednn_primitive(OneDnnExecute *execute, Pointer primitive, Pointer stream, int count, Pointer arguments,
                             int calls)
{
    RETURN_TIME_OF(execute(primitive, stream, count, arguments));
}
