// VexRiscv with the unit. runner.cpp is the memory on its two Wishbone buses, and answers in the cycle of the request.
module system #(
    parameter COLUMNS = 8,
    parameter CHANNELS = 256,
    parameter WEIGHTS_KIB = 16
) (
    input clk,
    input reset,
    input [31:0] reset_address,
    output [29:0] fetch_word,
    input [31:0] fetched,
    output accesses,
    output stores,
    output [29:0] data_word,
    output [3:0] stored_bytes,
    output [31:0] stored,
    input [31:0] loaded
);
  wire fetch_cycle, fetch_strobe, data_cycle, data_strobe;
  assign accesses = data_cycle && data_strobe;

  wire cmd_valid, cmd_ready, rsp_valid, rsp_ready;
  wire [9:0] function_id;
  wire [31:0] a, b, result;
  unit #(COLUMNS, CHANNELS, WEIGHTS_KIB) unit (.*);

  VexRiscv cpu (
      .clk,
      .reset,
      .externalResetVector(reset_address),
      .timerInterrupt(0),
      .softwareInterrupt(0),
      .externalInterruptArray(0),
      .CfuPlugin_bus_cmd_valid(cmd_valid),
      .CfuPlugin_bus_cmd_ready(cmd_ready),
      .CfuPlugin_bus_cmd_payload_function_id(function_id),
      .CfuPlugin_bus_cmd_payload_inputs_0(a),
      .CfuPlugin_bus_cmd_payload_inputs_1(b),
      .CfuPlugin_bus_rsp_valid(rsp_valid),
      .CfuPlugin_bus_rsp_ready(rsp_ready),
      .CfuPlugin_bus_rsp_payload_outputs_0(result),
      .iBusWishbone_CYC(fetch_cycle),
      .iBusWishbone_STB(fetch_strobe),
      .iBusWishbone_ACK(fetch_cycle && fetch_strobe),
      .iBusWishbone_ADR(fetch_word),
      .iBusWishbone_DAT_MISO(fetched),
      .iBusWishbone_ERR(0),
      .dBusWishbone_CYC(data_cycle),
      .dBusWishbone_STB(data_strobe),
      .dBusWishbone_ACK(accesses),
      .dBusWishbone_WE(stores),
      .dBusWishbone_ADR(data_word),
      .dBusWishbone_SEL(stored_bytes),
      .dBusWishbone_DAT_MOSI(stored),
      .dBusWishbone_DAT_MISO(loaded),
      .dBusWishbone_ERR(0)
  );
endmodule
