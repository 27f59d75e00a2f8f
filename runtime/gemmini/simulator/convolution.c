/* loop_conv_ws, as the moves and computes that it stands for: one tile of a convolution of NHWC data with HWIO weights.
 * It loads the bias, the weights and the input, with zeros for the border; multiplies, keeping each block of weights
 * for all the pixels; and stores, through max-pooling if asked. The names of its fields are those of Gemmini's header.
 */
#include "machine.h"

typedef struct Convolution {
    int in_row_dim, in_col_dim, in_channels, out_row_dim, out_col_dim, pool_out_row_dim, pool_out_col_dim;
    int stride, kernel_dim, kernel_dilation, pool_size, pool_stride;
    int batches, porows, pocols, ochs, krows, kcols, kchs, orows, ocols;
    int lpad, rpad, upad, dpad, plpad, pupad;
    int in_stride, weight_stride, out_stride, pixels_per_row, downsample, activation;
    bool no_bias, no_pool, wrot180, depthwise;
    uint64_t weights, output, bias, input;

    int irows, icols;                      /* with the border */
    int input_rows, weight_rows, sum_rows; /* the local rows between blocks of channels */
    uint32_t input_row, weight_row, sum_row;
} Convolution;

static int blocks_in(int count)
{
    return (count + DIM - 1) / DIM;
}

static Convolution decode_fields(uint64_t rs1, uint64_t rs2)
{
    const LoopSetting *s = gemmini_take_loop_settings(GEMMINI_LOOP_CONV_SETTINGS, 6);
    if (field(rs1, 2, 4) || field(rs2, 2, 1))
        gemmini_fault("transposed operands and a dilated input are not simulated");
    return (Convolution){.in_row_dim = field(s[0].rs1, 16, 16),
                         .in_channels = field(s[0].rs1, 32, 16),
                         .out_row_dim = field(s[0].rs2, 0, 16),
                         .pool_out_row_dim = field(s[0].rs2, 16, 16),
                         .out_col_dim = field(s[0].rs2, 32, 16),
                         .stride = field(s[0].rs2, 48, 8),
                         .pool_stride = field(s[1].rs1, 8, 8),
                         .pool_size = field(s[1].rs1, 16, 16),
                         .pool_out_col_dim = field(s[1].rs1, 32, 16),
                         .kernel_dim = field(s[1].rs1, 48, 16),
                         .ochs = field(s[1].rs2, 0, 16),
                         .pocols = field(s[1].rs2, 16, 16),
                         .porows = field(s[1].rs2, 32, 16),
                         .batches = field(s[1].rs2, 48, 16),
                         .lpad = field(s[2].rs1, 0, 16),
                         .kchs = field(s[2].rs1, 16, 16),
                         .kcols = field(s[2].rs1, 32, 16),
                         .krows = field(s[2].rs1, 48, 16),
                         .in_col_dim = field(s[2].rs2, 0, 16),
                         .plpad = field(s[2].rs2, 16, 8),
                         .dpad = field(s[2].rs2, 24, 8),
                         .upad = field(s[2].rs2, 32, 16),
                         .rpad = field(s[2].rs2, 48, 16),
                         .kernel_dilation = field(s[3].rs1, 0, 10),
                         .pupad = field(s[3].rs1, 21, 11),
                         .orows = field(s[3].rs1, 48, 16),
                         .ocols = field(s[3].rs2, 0, 16),
                         .out_stride = field(s[3].rs2, 16, 16),
                         .weight_stride = field(s[3].rs2, 32, 16),
                         .in_stride = field(s[3].rs2, 48, 16),
                         .weights = s[4].rs1,
                         .output = s[4].rs2,
                         .bias = s[5].rs1,
                         .input = s[5].rs2,
                         .no_bias = field(rs1, 0, 1),
                         .wrot180 = field(rs1, 1, 1),
                         .depthwise = field(rs1, 6, 1),
                         .pixels_per_row = field(rs1, 8, 8) ? field(rs1, 8, 8) : 1,
                         .no_pool = field(rs2, 0, 1),
                         .downsample = field(rs2, 1, 1),
                         .activation = field(rs2, 3, 2)};
}

/* The hardware loads `stride - 1` more than the taps reach. */
static int64_t input_extent(const Convolution *c, int outputs, int taps)
{
    return (int64_t)outputs * c->stride + (int64_t)(taps - 1) * c->kernel_dilation;
}

static void place(Convolution *c, uint64_t rs1)
{
    static Halves halves;
    if (!c->batches || !c->orows || !c->ocols || !c->ochs || !c->krows || !c->kcols || !c->kchs || !c->stride ||
        !c->kernel_dilation)
        gemmini_fault("a size of the tile, its stride or its dilation is 0");
    int64_t irows = input_extent(c, c->orows, c->krows), icols = input_extent(c, c->ocols, c->kcols);
    if (irows <= c->upad + c->dpad || icols <= c->lpad + c->rpad)
        gemmini_fault("the tile's input is all border");
    if (c->downsample && (irows % 2 || icols % 2 || c->lpad || c->rpad || c->upad || c->dpad))
        gemmini_fault("downsample needs an input of even sizes, without a border");
    double pixels = (double)c->batches * (double)(irows >> c->downsample) * (double)(icols >> c->downsample);
    double weights = (double)c->krows * c->kcols * c->kchs, sums = (double)c->batches * c->orows * c->ocols;
    gemmini_check_loop_fits(pixels * blocks_in(c->kchs) + weights * blocks_in(c->ochs), sums * blocks_in(c->ochs));
    c->irows = (int)irows;
    c->icols = (int)icols;
    c->input_rows = (int)pixels;
    c->weight_rows = (int)weights;
    c->sum_rows = (int)sums;
    LoopRows rows = gemmini_place_loop(&halves, rs1, c->output != 0);
    c->input_row = rows.a;
    c->weight_row = rows.b_end - (uint32_t)(c->weight_rows * blocks_in(c->ochs));
    c->sum_row = rows.sums;
}

static void check_configuration(const Convolution *c)
{
    const ExecuteConfig *execute = &gemmini_machine.execute;
    if (!execute->set || !execute->weight_stationary || execute->a_stride != c->stride >> c->downsample ||
        execute->c_stride != 1 || execute->transpose_a || execute->transpose_b)
        gemmini_fault("it needs a config_ex for weight-stationary, with the convolution's stride for A and 1 for C");
    const StoreConfig *store = &gemmini_machine.store;
    if (c->output && (!store->set || store->pool_stride || store->stride_bytes != (uint64_t)c->out_stride))
        gemmini_fault("it needs a config_st without pooling, whose stride is out_stride");
    if (c->activation > RELU)
        gemmini_fault("normalisations are not simulated");
    if (!c->no_pool && (c->pool_size > 3 || c->pool_stride < 1 || c->pool_stride > 3 || c->pupad > 3 || c->plpad > 3 ||
                        (c->orows | c->ocols | c->porows | c->pocols | c->pool_out_col_dim) > UINT8_MAX))
        gemmini_fault("pooling takes windows, strides and borders up to 3, and images up to 255 pixels wide");
}

static void configure_load(Stream stream, int slot, uint64_t stride_bytes, int block_stride, int pixel_repeats)
{
    gemmini_time_stream(stream);
    gemmini_machine.load[slot] = (LoadConfig){.set = true,
                                              .block_stride = block_stride,
                                              .pixel_repeats = pixel_repeats,
                                              .scale = 1,
                                              .stride_bytes = stride_bytes};
    gemmini_time_config(UNIT_LOAD);
}

/* `line` counts the rows of the tile's images. */
static uint64_t sums_at(const Convolution *c, int line, int ocol, int och, int channels)
{
    uint32_t row = c->sum_row + (uint32_t)(och / DIM * c->sum_rows + line * c->ocols + ocol);
    return GEMMINI_TILE(row, smaller(channels, c->ochs - och), smaller(DIM, c->ocols - ocol));
}

static void load_bias(const Convolution *c)
{
    enum { WIDEST = WIDEST_FULL_MOVE_BLOCKS * DIM };
    configure_load(STREAM_BIAS, 2, 0, c->sum_rows, 1);
    for (int line = 0; line < c->batches * c->orows; line++)
        for (int ocol = 0; ocol < c->ocols; ocol += DIM)
            for (int och = 0; och < c->ochs; och += WIDEST)
                gemmini_run_mvin(2, c->no_bias ? 0 : c->bias + (uint64_t)och * sizeof(acc_t),
                                 sums_at(c, line, ocol, och, WIDEST));
}

static uint32_t weights_at(const Convolution *c, int och, int tap, int kch)
{
    return c->weight_row + (uint32_t)(och / DIM * c->weight_rows + tap * c->kchs + kch);
}

static void load_weights(const Convolution *c)
{
    enum { WIDEST = WIDEST_MOVE_BLOCKS * DIM };
    configure_load(STREAM_WEIGHTS, 1, c->depthwise ? 1 : (uint64_t)c->weight_stride, c->weight_rows, 1);
    for (int och = 0; och < c->ochs; och += WIDEST) {
        for (int tap = 0; tap < c->krows * c->kcols; tap++) {
            int64_t place = (int64_t)tap / c->kcols * c->kernel_dim + tap % c->kcols;
            for (int kch = 0; kch < c->kchs; kch += DIM) {
                int64_t offset = c->depthwise ? place : (place * c->in_channels + kch) * c->weight_stride + och;
                gemmini_run_mvin(1, c->weights + (uint32_t)offset,
                                 GEMMINI_TILE(weights_at(c, och, tap, kch), smaller(WIDEST, c->ochs - och),
                                              smaller(DIM, c->kchs - kch)));
            }
        }
    }
}

/* Rows and columns count from the border's corner. */
static uint32_t input_at(const Convolution *c, int batch, int irow, int icol, int ich)
{
    int line = batch * (c->irows >> c->downsample) + (irow >> c->downsample);
    return c->input_row +
           (uint32_t)(ich / DIM * c->input_rows + line * (c->icols >> c->downsample) + (icol >> c->downsample));
}

static void load_input_row(const Convolution *c, int batch, int irow)
{
    enum { WIDEST = WIDEST_MOVE_BLOCKS * DIM };
    int right = c->icols - c->rpad;
    for (int icol = 0, pixels; icol < c->icols; icol += pixels) {
        bool beside = icol < c->lpad || icol >= right, zeros = beside || irow < c->upad || irow >= c->irows - c->dpad;
        pixels = beside ? smaller(DIM, (icol < c->lpad ? c->lpad : c->icols) - icol)
                        : smaller(DIM << c->downsample, right - icol);
        int64_t pixel = ((int64_t)batch * c->in_row_dim + irow - c->upad) * c->in_col_dim + icol - c->lpad;
        for (int ich = 0; ich < c->kchs; ich += WIDEST)
            gemmini_run_mvin(0, zeros ? 0 : c->input + (uint32_t)(pixel * c->in_stride + ich),
                             GEMMINI_TILE(input_at(c, batch, irow, icol, ich), smaller(WIDEST, c->kchs - ich),
                                          pixels >> c->downsample));
    }
}

static void load_input(const Convolution *c)
{
    configure_load(STREAM_INPUT, 0, (uint64_t)c->in_stride << c->downsample, c->input_rows, c->pixels_per_row);
    for (int batch = 0; batch < c->batches; batch++)
        for (int irow = 0; irow < c->irows; irow += 1 << c->downsample)
            load_input_row(c, batch, irow);
}

static void multiply_by_block(const Convolution *c, int och, int krow, int kcol, int kch)
{
    int depth = smaller(c->pixels_per_row, c->kcols - kcol) * smaller(DIM, c->kchs - kch);
    int tap = krow * c->kcols + kcol, channels = smaller(DIM, c->ochs - och);
    uint32_t weights = weights_at(c, och, c->wrot180 ? c->krows * c->kcols - 1 - tap : tap, kch);
    for (int line = 0; line < c->batches * c->orows; line++) {
        for (int ocol = 0; ocol < c->ocols; ocol += DIM) {
            bool latch = !line && !ocol;
            uint32_t input = input_at(c, line / c->orows, line % c->orows * c->stride + krow * c->kernel_dilation,
                                      ocol * c->stride + kcol * c->kernel_dilation, kch);
            gemmini_run_preload(GEMMINI_TILE(latch ? weights : GARBAGE_ADDR, channels, depth),
                                sums_at(c, line, ocol, och, DIM) | LOCAL_ADD);
            gemmini_run_compute(latch, GEMMINI_TILE(input, depth, smaller(DIM, c->ocols - ocol)), GARBAGE_ADDR);
        }
    }
}

static void multiply(const Convolution *c)
{
    gemmini_time_stream(STREAM_EXECUTE);
    for (int och = 0; och < c->ochs; och += DIM)
        for (int krow = 0; krow < c->krows; krow++)
            for (int kcol = 0; kcol < c->kcols; kcol += c->pixels_per_row)
                for (int kch = 0; kch < c->kchs; kch += DIM)
                    multiply_by_block(c, och, krow, kcol, kch);
}

static void store_plain(const Convolution *c)
{
    for (int line = 0; line < c->batches * c->orows; line++) {
        int64_t first = ((int64_t)line / c->orows * c->out_row_dim + line % c->orows) * c->out_col_dim;
        for (int ocol = 0; ocol < c->ocols; ocol += DIM)
            for (int och = 0; och < c->ochs; och += DIM)
                gemmini_run_mvout(c->output + (uint32_t)((first + ocol) * c->out_stride + och),
                                  sums_at(c, line, ocol, och, DIM));
    }
}

/* It leaves the loop's activation in the configuration, and keeps the scale. */
static void store_pooled(const Convolution *c)
{
    StoreConfig *config = &gemmini_machine.store;
    *config = (StoreConfig){.set = true,
                            .relu = c->activation == RELU,
                            .scale = config->scale,
                            .stride_bytes = config->stride_bytes,
                            .pool_stride = c->pool_stride,
                            .pool_size = c->pool_size,
                            .top_pad = c->pupad,
                            .left_pad = c->plpad,
                            .pooled_width = c->pool_out_col_dim,
                            .pooled_rows = c->porows,
                            .pooled_cols = c->pocols,
                            .image_rows = c->orows,
                            .image_cols = c->ocols};
    gemmini_time_config(UNIT_STORE);
    uint64_t image_bytes = (uint64_t)c->pool_out_row_dim * (uint64_t)c->pool_out_col_dim * (uint64_t)c->out_stride;
    for (int batch = 0; batch < c->batches; batch++)
        for (int och = 0; och < c->ochs; och += DIM)
            gemmini_run_mvout(c->output + (uint64_t)batch * image_bytes + (uint64_t)och,
                              sums_at(c, batch * c->orows, 0, och, DIM));
    config->pool_stride = config->pool_size = 0;
    gemmini_time_config(UNIT_STORE);
}

void gemmini_run_convolution(uint64_t rs1, uint64_t rs2)
{
    Convolution c = decode_fields(rs1, rs2);
    place(&c, rs1);
    check_configuration(&c);
    gemmini_machine.loads_in_order = true;
    if (c.bias)
        load_bias(&c);
    if (c.weights)
        load_weights(&c);
    if (c.input)
        load_input(&c);
    gemmini_machine.loads_in_order = false;
    multiply(&c);
    gemmini_time_stream(STREAM_STORE);
    if (c.output)
        (c.no_pool ? store_plain : store_pooled)(&c);
    gemmini_time_loop(true);
}
