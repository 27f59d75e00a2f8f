/* Intel's AMX intrinsics, as the Software Developer's Manual defines their instructions, for a CPU without them.
 * It aborts where the real ones would fault. Include it before all else. */
#include <asm/prctl.h>
#include <immintrin.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

static _Thread_local struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_config;
static _Thread_local uint8_t amx_tiles[8][16][64];
__attribute__((weak)) atomic_int amx_is_permitted;

static inline void amx_require(int condition)
{
    if (!condition)
        abort();
}

#define syscall amx_syscall
__attribute__((weak)) long amx_syscall(long number, ...);
long amx_syscall(long number, ...)
{
    __builtin_va_list arguments;
    __builtin_va_start(arguments, number);
    long request = __builtin_va_arg(arguments, long), feature = __builtin_va_arg(arguments, long);
    __builtin_va_end(arguments);
    amx_require(number == SYS_arch_prctl && request == ARCH_REQ_XCOMP_PERM && feature == 18);
    amx_is_permitted = 1;
    return 0;
}

static inline void amx_load_config(const void *config)
{
    static const uint8_t zeros[16];
    memcpy(&amx_config, config, sizeof amx_config);
    amx_require(amx_config.palette == 1 && !memcmp(amx_config.reserved, zeros, sizeof amx_config.reserved));
    for (int tile = 0; tile < 16; tile++)
        amx_require(amx_config.rows[tile] <= (tile < 8 ? 16 : 0) && amx_config.row_bytes[tile] <= (tile < 8 ? 64 : 0));
    memset(amx_tiles, 0, sizeof amx_tiles);
}

static inline int amx_rows(int tile)
{
    amx_require(amx_is_permitted && amx_config.palette == 1 && amx_config.rows[tile]);
    return amx_config.rows[tile];
}

static inline void amx_load(int tile, const void *base, long stride)
{
    for (int row = 0; row < amx_rows(tile); row++)
        memcpy(amx_tiles[tile][row], (const char *)base + row * stride, amx_config.row_bytes[tile]);
}

static inline void amx_store(int tile, void *base, long stride)
{
    for (int row = 0; row < amx_rows(tile); row++)
        memcpy((char *)base + row * stride, amx_tiles[tile][row], amx_config.row_bytes[tile]);
}

static inline void amx_multiply(int sums, int a, int b)
{
    amx_require(sums != a && sums != b && a != b && amx_rows(sums) == amx_rows(a) &&
                amx_config.row_bytes[a] == 4 * amx_rows(b) && amx_config.row_bytes[sums] == amx_config.row_bytes[b]);
    for (int m = 0; m < amx_config.rows[sums]; m++)
        for (int n = 0; n < amx_config.row_bytes[sums]; n += 4) {
            uint32_t sum;
            memcpy(&sum, &amx_tiles[sums][m][n], sizeof sum);
            for (int k = 0; k < amx_config.row_bytes[a]; k++)
                sum += (uint32_t)(amx_tiles[a][m][k] * (int8_t)amx_tiles[b][k / 4][n + k % 4]);
            memcpy(&amx_tiles[sums][m][n], &sum, sizeof sum);
        }
}

#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbusd
#define _tile_loadconfig amx_load_config
#define _tile_storeconfig(to) memcpy(to, &amx_config, sizeof amx_config)
#define _tile_loadd amx_load
#define _tile_stored amx_store
#define _tile_dpbusd amx_multiply
