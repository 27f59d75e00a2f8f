/* The data and shorthands of the fragments in test_gemmini_runtime.py. */
#include "include/gemmini.h"

#include <stdio.h>

#define ACC 0x80000000u
#define ADD 0xc0000000u
#define FULL 0xa0000000u
#define NONE GARBAGE_ADDR

enum { SIZE = 128 * 128 };

_Alignas(64) int8_t a[SIZE], b[SIZE], narrow[SIZE];
_Alignas(64) int32_t bias[SIZE], wide[SIZE];

static void begin(void)
{
    for (int i = 0; i < SIZE; i++) {
        a[i] = (int8_t)((7 * i + 3) % 251 - 125);
        b[i] = (int8_t)((13 * i + 5) % 241 - 120);
        bias[i] = 1000 * (i % 64) - 7000;
    }
    gemmini_flush(0);
}

static void end(void)
{
    fwrite(narrow, 1, sizeof narrow, stdout);
    fwrite(wide, 1, sizeof wide, stdout);
}

/* Leaves a tile of `a` at row 0 and one of `b` at the start of the next bank. */
void load_both(void)
{
    gemmini_config_ld(DIM);
    gemmini_mvin(a, 0);
    gemmini_mvin(b, BANK_ROWS);
}

void load_bias(void)
{
    gemmini_extended3_config_ld(0, MVIN_SCALE_IDENTITY, 0, 2);
    gemmini_extended_mvin3(bias, ACC, DIM, DIM);
}

void multiply(uint32_t result)
{
    gemmini_preload(BANK_ROWS, result);
    gemmini_compute_preloaded(0, NONE);
}

void store_sums(void)
{
    gemmini_config_st(4 * DIM);
    gemmini_mvout(wide, FULL);
    gemmini_fence();
}

void store_narrow(uint32_t from, int activation, float scale)
{
    gemmini_extended_config_st(DIM, activation, scale);
    gemmini_mvout(narrow, from);
    gemmini_fence();
}

/* wide[i x j] = a[i x k] * b[k x j] + bias[j], where rows lie 128 elements apart. */
void loop(int i, int j, int k, int transpose_a, int transpose_b)
{
    int blocks_i = (i + DIM - 1) / DIM, blocks_j = (j + DIM - 1) / DIM, blocks_k = (k + DIM - 1) / DIM;
    int pad_i = blocks_i * DIM - i, pad_j = blocks_j * DIM - j, pad_k = blocks_k * DIM - k;
    gemmini_extended_config_ex(WEIGHT_STATIONARY, 0, 0, 1, transpose_a, transpose_b);
    gemmini_extended3_config_ld(128, MVIN_SCALE_IDENTITY, 0, 0);
    gemmini_extended3_config_ld(128, MVIN_SCALE_IDENTITY, 0, 1);
    gemmini_extended3_config_ld(0, MVIN_SCALE_IDENTITY, 0, 2);
    gemmini_config_st(4 * 128);
    gemmini_loop_ws(blocks_i, blocks_j, blocks_k, pad_i, pad_j, pad_k, a, b, bias, wide, 128, 128, 0, 128, transpose_a,
                    transpose_b, 1, 0, 1, 0, 0, 0, 0);
    gemmini_fence();
}

/* narrow = the square image `a`, convolved with `b`, plus `bias`; then max-pooled over squares of side `pool`, if any.
 */
void convolve(int side, int inputs, int outputs, int taps, int stride, int pad, int dilation, int pool)
{
    int reach = (taps - 1) * dilation, out = (side + 2 * pad - reach - 1) / stride + 1;
    int far_pad = out * stride + reach - pad - side, pooled = pool ? out / pool : out;
    int pixels = dilation == 1 && inputs <= DIM ? DIM / inputs : 1;
    gemmini_loop_conv_ws(1, side, side, inputs, outputs, out, out, pooled, pooled, stride, pad, taps, dilation, pool,
                         pool, 0, 1, pooled, pooled, outputs, taps, taps, inputs, pad, far_pad, pad, far_pad, 0, 0, 0,
                         0, out, out, b, narrow, bias, a, 0, !pool, 0, 0, 0, NO_ACTIVATION, 0, 0, 0, 0, pixels, inputs,
                         outputs, outputs, 0, 0, 0);
}
