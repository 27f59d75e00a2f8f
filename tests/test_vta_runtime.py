"""runtime/vta: the runtime's encodings and checks, the simulator's results, rules and cycle model, and the driver."""

import re
import struct

import numpy as np
import pytest
from conftest import ROOT
from device_programs import RUNTIME, SANITIZED, STRICT, VTA_ENCODER, VTA_SIMULATOR, Program, compile_c

PRELUDE = (ROOT / "tests/programs/vta_prelude.h").read_text()

A = (7 * np.arange(4096) + 3) % 251 - 125
B = (13 * np.arange(65536) + 5) % 241 - 120
SUMS = B.astype(np.int8).view(np.int32)

TUTORIAL = """
    GEMM(.reset = 1, .loops = {{16, 1, 0, 0}});
    VTADepPush(cmd, 2, 1);
    for (uint32_t k = 0; k < 16; k++) {
        VTADepPop(cmd, 2, 1);
        load(a, k, 1, 0, INP);
        VTALoadBuffer2D(cmd, b, k, 1, 16, 16, 0, 0, 0, 0, 0, WGT);
        pass(1, 2);
        GEMM(.loops = {{16, 1, 0, 1}});
        VTADepPush(cmd, 2, 1);
    }
    VTADepPush(cmd, 2, 3); VTADepPop(cmd, 2, 1); VTADepPop(cmd, 2, 3);
    VTAStoreBuffer2D(cmd, 0, OUT, c, 0, 16, 1, 16);
    synchronize();
"""
TUTORIAL_RESULT = np.einsum("ki,nkoi->no", A[:256].reshape(16, 16), B.reshape(16, 16, 16, 16))

# Four tiles, double-buffered, with as many tokens as they need. `number` says which push or pop to leave out, or
# from 100 on, which pair of them.
PIPELINE = """
    int calls = 0;
    #define TOKEN(call, from, to, pair) if (calls++ != number && 100 + (pair) != number) call(cmd, from, to)
    for (uint32_t tile = 0; tile < 4; tile++) {
        int pair = 4 * (int)tile;
        if (tile >= 2) { TOKEN(VTADepPop, 2, 1, pair - 8); }
        load(a, 4 * tile, 4, tile % 2 * 4, INP);
        load(b, tile, 1, tile % 2, WGT);
        TOKEN(VTADepPush, 1, 2, pair + 1);
        TOKEN(VTADepPop, 1, 2, pair + 1);
        if (tile >= 2) { TOKEN(VTADepPop, 3, 2, pair - 5); }
        static void *slots[2][2];
        uint32_t half = tile % 2, base = half * 4;
        push_kernel(&slots[half][0], (Kernel){.reset = 1, .dst = base, .count = 4});
        push_kernel(&slots[half][1], (Kernel){.dst = base, .src = base, .wgt = half, .count = 4});
        if (tile < 2) { TOKEN(VTADepPush, 2, 1, pair); }
        TOKEN(VTADepPush, 2, 3, pair + 2);
        TOKEN(VTADepPop, 2, 3, pair + 2);
        VTAStoreBuffer2D(cmd, base, OUT, c, 4 * tile, 4, 1, 4);
        if (tile < 2) { TOKEN(VTADepPush, 3, 2, pair + 3); }
    }
    synchronize();
"""
PIPELINE_PAIRS = [*range(8), 9, 10, 13, 14]


def pipeline_result(batch=1, block=16, inputs=A, weights=B):
    inputs = inputs[: 16 * batch * block].reshape(4, 4, batch, block)
    return np.einsum("tebi,toi->tebo", inputs, weights[: 4 * block * block].reshape(4, block, block))


def padded_rows():
    rows = np.array([SUMS[16 * (1 + 5 * y) :][: 3 * 16].reshape(3, 16) for y in range(2)])
    return np.pad(rows, [(2, 4), (1, 3), (0, 0)])


LOADED = "load(b, 0, 8, 0, ACC);"
STORED = LOADED + "IMMEDIATE(ADD, 0, 4); pass(2, 3); VTAStoreBuffer2D(cmd, 0, OUT, c, 0, 4, 1, 4);"
RELOADED = "load(c, 0, 4, 0, INP); load(b, 0, 1, 0, WGT); pass(1, 2); GEMM(.reset = 1, .count = 4); GEMM(.count = 4);"

# A fragment, and the sums whose low bytes it must leave in `c`.
RESULTS = {
    "tutorial": (TUTORIAL, TUTORIAL_RESULT),
    "pipeline": (PIPELINE, pipeline_result()),
    "padding": (
        "VTALoadBuffer2D(cmd, b, 1, 3, 2, 5, 1, 2, 3, 4, 0, ACC); IMMEDIATE(ADD, 0, 56); store(56);",
        padded_rows(),
    ),
    "clipping": (
        LOADED
        + "IMMEDIATE(SHR, 15, 8); IMMEDIATE(SHR, 9, 8); IMMEDIATE(MAX, -20, 8); IMMEDIATE(MIN, 90, 8); store(8);",
        np.clip(SUMS[:128] >> 24, -20, 90),
    ),
    "left_shift": (LOADED + "IMMEDIATE(SHR, -3, 8); IMMEDIATE(ADD, -7, 8); store(8);", (SUMS[:128] << 3) - 7),
    "tensor_add": (LOADED + "ALU(.opcode = ADD, .src = 4, .count = 4); store(4);", SUMS[:64] + SUMS[64:128]),
    "through_dram": (
        STORED + "pass(3, 2); pass(2, 1);" + RELOADED + "store(4);",
        SUMS[:64].astype(np.int8).reshape(4, 16) @ B[:256].reshape(16, 16).T,
    ),
    "forced_serial": (
        "VTASetDebugMode(cmd, 32);" + STORED + RELOADED + "store(4);",
        SUMS[:64].astype(np.int8).reshape(4, 16) @ B[:256].reshape(16, 16).T,
    ),
    "more_uops_than_fit": (
        "static void *slots[5]; GEMM(.reset = 1, .count = 2048); for (uint32_t n = 0; n < 10; n++)"
        "push_kernel(&slots[n % 5], (Kernel){1, 0, n % 5, n % 5, 0, ADD, 1, 2000, 1, {{0}}}); store(6);",
        np.repeat([2, 4, 6, 8, 10, 10], 16),
    ),
}

MANY = "for (int n = 0; n < {}; n++) {{ {} }}"

FAULTS = {
    # The runtime's checks.
    "raw_pointer": ("load(VTABufferCPUPtr(cmd, a), 0, 1, 0, INP);", "not a handle"),
    "beyond_buffer": ("load(a, 255, 2, 0, INP);", "32 bytes at offset 4080 go beyond a buffer of 4096"),
    "large_pad": ("VTALoadBuffer2D(cmd, a, 0, 1, 1, 1, 16, 0, 0, 0, 0, INP);", "x_pad_0 is 16, which does not fit"),
    "large_immediate": ("IMMEDIATE(ADD, 65537, 4);", "imm is 65537"),
    "large_factor": ("GEMM(.loops = {{4, 1, 0, 1024}});", "wgt_factor_out is 1024"),
    "large_uop": ("GEMM(.dst = 2048);", "dst is 2048"),
    "three_loops": ("GEMM(.loops = {{2, 1, 0, 0}, {2, 2, 0, 0}, {2, 4, 0, 0}});", "at most two loops"),
    "large_signature": ("static void *slot; VTAPushGEMMOp(&slot, record, &(int){99}, sizeof(int));", "0 to 98"),
    "no_such_token": ("pass(3, 1);", "from stage 3 to stage 1"),
    "read_too_soon": (STORED + "end();", "VTASynchronize is missing: the CPU reads"),
    "freed_too_soon": (LOADED + "VTABufferFree(b);", "VTASynchronize is missing: a buffer is freed"),
    "never_run": (LOADED, "VTASynchronize is missing: 1 instructions"),
    # What hardware does differently from VTA's own simulator.
    "store_after_load": (LOADED + "store(1);", "OUT[0] holds no result"),
    "store_after_reset": ("IMMEDIATE(ADD, 0, 4); GEMM(.reset = 1, .dst = 2); store(4);", "OUT[2] holds no result"),
    "multiply": ("IMMEDIATE(MUL, 2, 4); synchronize();", "no MUL"),
    "narrow_sums": ("load(a, 0, 1, 0, ACC_8BIT); synchronize();", "ACC_8BIT"),
    "long_shift": ("IMMEDIATE(SHR, 16, 4); synchronize();", "shifts by 16"),
    "immediate_source": ("ALU(.use_imm = 1, .loops = {{4, 1, 0, 0}}); synchronize();", "they must be equal"),
    "close_steps": ("GEMM(.count = 2, .loops = {{2, 0, 1, 1}}); synchronize();", "ACC[0] less than 3 steps"),
    "padded_weights": ("VTALoadBuffer2D(cmd, b, 0, 1, 1, 1, 1, 0, 0, 0, 0, WGT); synchronize();", "not WGT"),
    "rows_of_uops": ("run_words((uint64_t[]){0x1000000000, 0x100010002, 3, 0}, 2);", "one row of UOP"),
    "uop_never_loaded": ("run_words((uint64_t[]){0x0002000800200002, 0, 3, 0}, 2);", "UOP[0] has never been loaded"),
    "empty_loop": ("GEMM(.loops = {{0, 1, 0, 0}}); synchronize();", "no steps"),
    "load_beyond_sram": ("load(a, 0, 2, 2047, INP); synchronize();", "2047 to 2048 of INP, which has 2048"),
    "store_beyond_sram": ("VTAStoreBuffer2D(cmd, 2048, OUT, c, 0, 1, 1, 1); synchronize();", "of OUT"),
    "gemm_beyond_sram": ("GEMM(.wgt = 1023, .loops = {{2, 1, 0, 1}}); synchronize();", "WGT[1024]"),
    "beyond_dram": ("run_words((uint64_t[]){0x100, 0x100010001, 3, 0}, 2);", "not within one buffer"),
    # Tokens.
    "dram_race": (STORED + RELOADED + "synchronize();", "DRAM["),
    "acc_race": (STORED + LOADED + "synchronize();", "reads ACC[0], which instruction 4 writes in the compute stage"),
    "cycle": (
        "VTADepPop(cmd, 2, 1); VTADepPush(cmd, 1, 2); VTADepPop(cmd, 1, 2); VTADepPush(cmd, 2, 1); synchronize();",
        "deadlock: the load stage waits",
    ),
    "full_queue": (
        "VTADepPop(cmd, 2, 1);" + MANY.format(513, "load(a, 0, 1, 0, INP);") + "VTADepPush(cmd, 2, 1); synchronize();",
        "a full queue has stopped fetch",
    ),
    "leftover": ("VTADepPush(cmd, 2, 1); synchronize();", "1 leftover token(s) from the compute stage to the load"),
    "too_many_tokens": (MANY.format(256, "pass(1, 2);") + "synchronize();", "more than 255 tokens"),
    "token_to_nowhere": ("run_words((uint64_t[]){0x120, 0, 3, 0}, 2);", "only with the compute stage"),
    "early_finish": ("run_words((uint64_t[]){0x100, 0, 3, 0}, 2);", "does not wait for the load stage"),
    "no_finish": ("run_words((uint64_t[]){0x100, 0}, 1);", "FINISH must be the last"),
}

REPEAT = "for (int n = 0; n < number; n++) {{ {} }} synchronize();"

# The cycles of each further repetition, at L = 32 and P = 7 on a 64-bit bus.
COSTS = {
    "gemm": (REPEAT.format("GEMM(.count = 4, .loops = {{5, 4, 0, 0}, {3, 20, 0, 0}});"), 60 + 7),
    "alu": (REPEAT.format("IMMEDIATE(ADD, 1, 50);"), 100 + 7),
    "rows": (REPEAT.format("VTALoadBuffer2D(cmd, a, 0, 3, 2, 5, 1, 0, 0, 1, 0, INP);"), 32 + 2 * 6 + 5),
    "overlapped": (REPEAT.format("load(b, 0, 2, 1, WGT); GEMM(.count = 100);"), 100 + 7),
    "serial": (REPEAT.format("load(b, 0, 2, 0, WGT); pass(1, 2); GEMM(.count = 100); pass(2, 1);"), 101 + 107),
}

DUMP = "VTASetDebugMode(cmd, 6); result_bytes = 0;"

FRAGMENTS = {
    **{name: case[0] for table in (RESULTS, FAULTS, COSTS) for name, case in table.items()},
    "tutorial_words": DUMP + TUTORIAL,
    "further_words": DUMP
    + """
    VTALoadBuffer2D(cmd, a, 1, 3, 2, 5, 1, 2, 3, 4, 7, INP);
    load(a, 0, 1, 100, INP); pass(1, 2);
    GEMM(.dst = 1, .src = 2, .wgt = 3, .loops = {{3, 5, 7, 9}, {2, 11, 13, 15}});
    ALU(.opcode = ADD, .loops = {{3, 5, 7, 0}, {2, 11, 13, 0}});
    IMMEDIATE(SHR, 8, 4);
    IMMEDIATE(MAX, -128, 4);
    synchronize();
    """,
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("vta"), PRELUDE, FRAGMENTS, [*VTA_SIMULATOR, *SANITIZED])


def check_low_bytes(output, expected):
    np.testing.assert_array_equal(np.frombuffer(output, np.int8)[: expected.size], expected.astype(np.int8).ravel())


def dumped_words(output):
    return [(int(high, 16), int(low, 16)) for high, low in re.findall(r"^\d+: (\w+) (\w+)", output.decode(), re.M)]


@pytest.mark.parametrize("name", RESULTS)
def test_results(program, name):
    check_low_bytes(program.output(name), RESULTS[name][1])


@pytest.mark.parametrize("name", FAULTS)
def test_faults(program, name):
    assert FAULTS[name][1] in program.fault(name)


def test_golden_tutorial(program):
    row, gemm = 0x0000000100010001, 0x0000100000000001
    expected = [(row, 0x0000013000000000), (1, 0x00020080002000A2)]
    for k in range(16):
        expected += [(row, 0x0000000400000110 + (k << 26)), (0x0000001000010010, 0x00000000800000C0 + (k << 26))]
        if k == 0:
            expected += [(row, 0x0000013004000408), (gemm, 0x0002008000400122)]
        else:
            expected += [(gemm, 0x000200800040016A if k == 15 else 0x000200800040012A)]
    expected += [(0x0000001000100001, 0x0000004800000229), (0, 0x110), (0, 0x140), (0, 0x18), (0, 3)]
    assert dumped_words(program.output("tutorial_words")) == expected

    assert list(np.frombuffer(program.output("tutorial"), np.int8)[:8]) == [111, 7, 46, 2, 58, -39, -92, -14]
    counters = program.counters("tutorial")
    assert [counters[f"{memory}_load_bytes"] for memory in ("inp", "wgt", "acc", "uop")] == [256, 65536, 0, 8]
    assert [counters[name] for name in ("store_bytes", "gemm_steps", "alu_steps", "commands")] == [256, 256, 0, 56]


def test_golden_words(program):
    output = program.output("further_words")
    assert b"micro-op 0: 00c01001" in output
    assert set(dumped_words(output)) >= {
        (0x3142000500030002, 0x0000000404001D00),
        (0x03C0901A01C05805, 0x0004001800200002),
        (0x0000201A01C05805, 0x0004001800400104),
        (0x0008B00200000800, 0x0008000800600204),
        (0xFF80900200000800, 0x0008000800800304),
    }


def test_every_token_is_missed(program):
    for call in range(2 * len(PIPELINE_PAIRS)):
        assert re.search("a token is missing|deadlock|leftover", program.fault("pipeline", call))
    for pair in PIPELINE_PAIRS:
        assert re.search("a token is missing|holds no result", program.fault("pipeline", 100 + pair))


@pytest.mark.parametrize("name", COSTS)
def test_cycle_model(program, name):
    cycles = program.counters(name, 80)["cycles"] - program.counters(name, 40)["cycles"]
    assert 0 <= cycles / 40 - COSTS[name][1] <= 8, "fetch adds up to 2 for each instruction"


def nibbles(values):
    return (np.stack([values & 15, values >> 4 & 15], axis=1).ravel() ^ 8) - 8


def test_another_design(tmp_path):
    """It also has the old encoding, Chisel's few micro-ops, and so little room that the runtime must split the run."""
    design = {"LOG_BATCH": 1, "LOG_BLOCK": 3, "LOG_WGT_WIDTH": 2, "LOG_WGT_BUFF_SIZE": 14, "LOG_INP_BUFF_SIZE": 13}
    design |= {"LOG_UOP_BUFF_SIZE": 14, "HW_VERSION": 1, "UOP_DEPTH": 2048, "STREAM_BYTES": 16 * (4112 + 7)}
    fragments = {"pipeline": PIPELINE, "large": "GEMM(.count = 2049);", "clipping": RESULTS["clipping"][0]}
    program = Program(tmp_path, PRELUDE, fragments, [*VTA_SIMULATOR, *(f"-DVTA_{k}={v}" for k, v in design.items())])
    check_low_bytes(program.output("pipeline"), pipeline_result(2, 8, weights=nibbles(B)))
    check_low_bytes(program.output("clipping"), RESULTS["clipping"][1])
    assert program.counters("pipeline")["runs"] > 2
    assert "more than the 2048 micro-ops" in program.fault("large")


def test_a_design_that_cannot_be_encoded():
    with pytest.raises(AssertionError, match="LOG_ACC_BUFF_SIZE gives more than 2048"):
        compile_c("cc -fsyntax-only -DVTA_LOG_ACC_BUFF_SIZE=18", RUNTIME / "vta/include/vta/config.h")


def test_compiles_for_32_bit_arm():
    compile_c("arm-none-eabi-gcc -mcpu=cortex-a9 -fsyntax-only", *STRICT, *VTA_ENCODER)


def test_pynq_driver_on_a_file_of_registers(tenon):
    source = """
        #include <stdlib.h>
        #include <vta/runtime.h>
        void *cma_alloc(uint32_t bytes, uint32_t cached) { return cached ? malloc(bytes) : NULL; }
        void cma_free(void *data) { free(data); }
        unsigned long cma_get_phy_addr(void *data) { return data ? 0x18000000 : 0; }
        void cma_flush_cache(void *data, unsigned address, int bytes) {}
        void cma_invalidate_cache(void *data, unsigned address, int bytes) {}
        int main(void) { VTASynchronize(VTATLSCommandHandle(), 1000); VTARuntimeShutdown(); }
    """
    mock = ['-DVTA_REGISTER_FILE="registers"', "-DVTA_BASE_ADDRESS=0", tenon.write("board.c", source)]
    tenon.tool("cc", *mock, *VTA_ENCODER, RUNTIME / "vta/pynq/driver.c", "-o", "board")
    registers = tenon.folder / "registers"
    with pytest.raises(AssertionError, match="cannot map the registers"):
        tenon.tool("./board")
    registers.write_bytes(b"\xff" * 0x4000)
    with pytest.raises(AssertionError, match="has not finished after 1000 polls"):
        tenon.tool("./board")

    registers.write_bytes(b"\xff" * 0x2018 + struct.pack("<I", 1) + b"\xff" * 0x1FE4)
    tenon.tool("./board")
    words = np.fromfile(registers, "<u4")
    assert {4 * int(index): words[index] for index in np.flatnonzero(words != 0xFFFFFFFF)} == {
        **{0x0000: 1, 0x1000: 0x81, 0x2000: 0x81, 0x3000: 0x81, 0x0010: 4, 0x0018: 0x18000000, 0x2018: 1},
        **dict.fromkeys([0x1010, 0x1018, 0x2020, 0x2028, 0x3010], 0),
    }
