// A custom function unit for int8 networks, on VexRiscv's CFU port. unit.tn describes it to Tenon.
//
// Its 16 multipliers of 9 x 9 bits do all the work: in one cycle, four terms of four sums, or the sixteen partial
// products of a requantisation's 32 x 32 bit product. The low 3 bits of the function choose the operation, and the other
// 7 are its number `n`.
//
//   WEIGHTS    Latches words 2n and 2n + 1 of the next tile's weights: four terms for each of two columns. If n is 64,
//              it latches them all from row `a` of the weights that it holds
//   DATA       The same for its rows
//   MULTIPLY   Latches the last rows and starts the tile, while the CPU goes on. n is {rows - 1, first row of sums}
//   LANES      Adds the four products of the operands' bytes to row n of the sums
//   CLEAR      Zeroes `a` rows of the sums, from row n
//   HOLD       Writes the first four latched weights to row `a` of the biases (n = 0), multipliers (1) or shifts (2);
//              or all of them to row `a` of the weights (3)
//   FINISH     Starts to requantise the sums from row n, while the CPU goes on. `a` is {count of sums, first rows of the
//              shifts, multipliers, biases} in bytes, and `b` is {rows of those - 1, zero point, greatest, least} in 2,
//              8, 10 and 10 bits
//   READ       Returns sum n; or if n is 64, the next four requantised bytes
module unit #(
    parameter COLUMNS = 8,   // of a tile: 4, 8 or 16
    parameter CHANNELS = 256,  // whose bias, multiplier and shift it holds
    parameter WEIGHTS_KIB = 16
) (
    input clk,
    input reset,
    input cmd_valid,
    output cmd_ready,
    input [9:0] function_id,
    input [31:0] a,
    input [31:0] b,
    output reg rsp_valid,
    input rsp_ready,
    output reg [31:0] result
);
  localparam WEIGHTS = 0, DATA = 1, MULTIPLY = 2, LANES = 3, CLEAR = 4, HOLD = 5, FINISH = 6, READ = 7;
  localparam GROUPS = COLUMNS / 4, TABLE_ROWS = CHANNELS / 4, WEIGHT_ROWS = 256 * WEIGHTS_KIB / COLUMNS;

  wire [2:0] operation = function_id[2:0];
  wire [6:0] n = function_id[9:3];

  reg [127:0] sums[16];
  reg [15:0] is_zero;
  reg [127:0] biases[TABLE_ROWS], multipliers[TABLE_ROWS];
  reg [31:0] held_weights[WEIGHT_ROWS][COLUMNS];
  reg [19:0] shifts[TABLE_ROWS];

  // One tile is latched while the one before is multiplied.
  reg [31:0] next_weights[COLUMNS], next_data[8], weights[COLUMNS], data[8];
  reg is_busy;
  reg [2:0] row, last_row;
  reg [1:0] group;
  reg [3:0] tile_address;

  // A requantisation takes one sum a cycle through three stages: add the bias, multiply, then round and clamp.
  reg [6:0] count, begun, done, taken;
  reg [7:0] bias_row, multiplier_row, shift_row, zero_point;
  reg [1:0] table_row, last_table_row;
  reg signed [9:0] least, greatest;
  reg is_multiplying, is_rounding;
  reg signed [31:0] biased, multiplier;
  reg signed [63:0] product;
  reg [4:0] next_shift, shift;
  reg [31:0] finished[16];
  wire is_adding = begun != count;

  wire latches = operation == WEIGHTS || operation == DATA, takes = operation == READ && n[6];
  assign cmd_ready = cmd_valid && (!rsp_valid || rsp_ready) &&
      (latches || (takes ? done[6:2] > taken[6:2] : !is_busy && done == count));

  wire [3:0] address = is_busy || is_adding ? tile_address : operation == READ ? n[5:2] : n[3:0];
  wire [127:0] old_sums = is_zero[address] ? 0 : sums[address];

  function automatic signed [8:0] byte_of(input [31:0] word, input integer position, input is_signed);
    byte_of = {is_signed && word[8*position+7], word[8*position+:8]};
  endfunction

  reg signed [8:0] left, right;
  reg signed [17:0] partial;
  reg signed [31:0] sum;
  reg signed [63:0] wide_product;
  reg [127:0] new_sums;
  always_comb begin
    wide_product = 0;
    for (int i = 0; i < 4; i++) begin
      sum = old_sums[32*i+:32];
      for (int k = 0; k < 4; k++) begin
        if (is_busy) begin
          left  = byte_of(data[row], k, 1);
          right = byte_of(weights[4*group+i], k, 1);
        end else if (is_multiplying) begin
          left  = byte_of(biased, i, i == 3);
          right = byte_of(multiplier, k, k == 3);
        end else begin
          left  = i == k ? byte_of(a, k, 1) : 0;
          right = byte_of(b, k, 1);
        end
        partial = left * right;  // the only multiplier, 16 times over
        sum = sum + 32'(partial);
        wide_product = wide_product + (64'(partial) <<< 8 * (i + k));
      end
      new_sums[32*i+:32] = sum;
    end
  end

  // TFLite's two roundings: of the doubled product's high word, and then of the shift, with ties away from zero.
  wire signed [33:0] high = 34'((product + 64'sh40000000) >>> 31);
  wire signed [33:0] half = (34'sd1 <<< (shift - 1)) - 34'(high < 0);
  wire signed [33:0] scaled = (high + half) >>> shift;
  wire signed [33:0] raised = scaled < 34'(least) ? 34'(least) : scaled;
  wire [7:0] rounded = 8'(raised > 34'(greatest) ? 34'(greatest) : raised) + zero_point;

  function automatic [4:0] shift_of(input signed [31:0] word);
    shift_of = word < 1 ? 1 : word > 31 ? 31 : word[4:0];
  endfunction

  always_ff @(posedge clk) begin
    if (is_busy || (cmd_ready && operation == LANES)) begin
      sums[address] <= new_sums;
      is_zero[address] <= 0;
    end
    if (is_busy) begin
      tile_address <= tile_address + 1;
      group <= group == 2'(GROUPS - 1) ? 0 : group + 1;
      if (group == 2'(GROUPS - 1)) begin
        row <= row + 1;
        is_busy <= row != last_row;
      end
    end

    biased <= old_sums[32*begun[1:0]+:32] + biases[(bias_row+table_row)%TABLE_ROWS][32*begun[1:0]+:32];
    multiplier <= multipliers[(multiplier_row+table_row)%TABLE_ROWS][32*begun[1:0]+:32];
    next_shift <= shifts[(shift_row+table_row)%TABLE_ROWS][5*begun[1:0]+:5];
    {product, shift, is_multiplying, is_rounding} <= {wide_product, next_shift, is_adding, is_multiplying};
    if (is_adding) begun <= begun + 1;
    if (is_adding && begun[1:0] == 3) begin
      tile_address <= tile_address + 1;
      table_row <= table_row == last_table_row ? 0 : table_row + 1;
    end
    if (is_rounding) begin
      finished[done[5:2]][8*done[1:0]+:8] <= rounded;
      done <= done + 1;
    end

    if (rsp_ready) rsp_valid <= 0;
    if (cmd_ready) begin
      rsp_valid <= 1;
      result <= takes ? finished[taken[5:2]] : old_sums[32*n[1:0]+:32];
      case (operation)
        WEIGHTS:
        if (n[6]) for (int i = 0; i < COLUMNS; i++) next_weights[i] <= held_weights[a%WEIGHT_ROWS][i];
        else {next_weights[2*n%COLUMNS], next_weights[2*n%COLUMNS+1]} <= {a, b};
        DATA: {next_data[2*n[1:0]], next_data[2*n[1:0]+1]} <= {a, b};
        MULTIPLY: begin
          for (int i = 0; i < COLUMNS; i++) weights[i] <= next_weights[i];
          for (int i = 0; i < 8; i++) data[i] <= 2'(i / 2) != n[6:5] ? next_data[i] : i % 2 == 0 ? a : b;
          {is_busy, row, group, last_row, tile_address} <= {1'b1, 5'b0, n};
        end
        CLEAR: is_zero <= is_zero | 16'((32'd1 << a[4:0]) - 1) << n[3:0];
        HOLD:
        case (n[1:0])
          0: biases[a%TABLE_ROWS] <= {next_weights[3], next_weights[2], next_weights[1], next_weights[0]};
          1: multipliers[a%TABLE_ROWS] <= {next_weights[3], next_weights[2], next_weights[1], next_weights[0]};
          2: for (int i = 0; i < 4; i++) shifts[a%TABLE_ROWS][5*i+:5] <= shift_of(next_weights[i]);
          3: for (int i = 0; i < COLUMNS; i++) held_weights[a%WEIGHT_ROWS][i] <= next_weights[i];
        endcase
        FINISH: begin
          {count, shift_row, multiplier_row, bias_row} <= a[30:0];
          {last_table_row, zero_point, greatest, least} <= b[29:0];
          {begun, done, taken, table_row, tile_address} <= {23'b0, n[3:0]};
        end
        READ: if (takes) taken <= taken + 4;
        default: ;
      endcase
    end

    if (reset) {rsp_valid, is_busy, is_multiplying, is_rounding, count, begun, done} <= 0;
  end
endmodule
