"""runtime/gemmini: the macros' encodings, and the simulator's results, rules and cycle model."""

import re
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from device_programs import GEMMINI_INCLUDE, GEMMINI_SIMULATOR, RUNTIME, SANITIZED, STRICT, Program, compile_c

PRELUDE = (ROOT / "tests/programs/gemmini_prelude.h").read_text()

SIZE = 128 * 128
ALL_A = (7 * np.arange(SIZE) + 3) % 251 - 125
ALL_B = (13 * np.arange(SIZE) + 5) % 241 - 120
ALL_BIAS = 1000 * (np.arange(SIZE) % 64) - 7000
A, B, BIAS = ALL_A[:256].reshape(16, 16), ALL_B[:256].reshape(16, 16), ALL_BIAS[:16]
WIDE_A, WIDE_B = ALL_A.reshape(128, 128), ALL_B.reshape(128, 128)

WS = "gemmini_config_ex(WEIGHT_STATIONARY, 0, 0); load_both();"
OS = "gemmini_config_ex(OUTPUT_STATIONARY, 0, 0); load_both();"


def scaled(values, scale):
    return np.clip(np.rint(values.astype(np.float32) * np.float32(scale)), -128, 127)


def in_rows_of(width, values):
    return np.pad(values, [(0, 0), (0, width - values.shape[1])])


def pooled(image):
    padded = np.pad(image, [(1, 0), (1, 0), (0, 0)])
    return np.array([[padded[y : y + 3, x : x + 3].max(axis=(0, 1)) for x in (0, 2)] for y in (0, 2)])


# A fragment, the array that it fills, and how that array must start.
def convolved(side, inputs, outputs, taps, stride, pad, dilation=1):
    """Of the prelude's `convolve`."""
    image = np.pad(ALL_A[: side * side * inputs].reshape(side, side, inputs), [(pad, pad), (pad, pad), (0, 0)])
    weights = ALL_B[: taps * taps * inputs * outputs].reshape(taps, taps, inputs, outputs)
    windows = np.lib.stride_tricks.sliding_window_view(image, [(taps - 1) * dilation + 1] * 2, axis=(0, 1))
    sums = np.tensordot(windows[::stride, ::stride, :, ::dilation, ::dilation], weights, axes=([3, 4, 2], [0, 1, 2]))
    return scaled(sums + ALL_BIAS[:outputs], 0.001)


SETUP = "gemmini_extended_config_ex(1, 0, 0, {}, 0, 0); gemmini_extended_config_st({}, 0, 0.001f);"

RESULTS = {
    "ws_with_bias": (WS + "load_bias(); multiply(ADD); store_sums();", "wide", A @ B + BIAS),
    "ws_overwrites": (WS + "load_bias(); multiply(ACC); store_sums();", "wide", A @ B),
    "ws_keeps_weights": (
        WS + "multiply(ACC); gemmini_preload(NONE, ADD); gemmini_compute_accumulated(BANK_ROWS, 0); store_sums();",
        "wide",
        A @ B + B @ B + A,
    ),
    "ws_latches_zeros": (
        WS + "multiply(ACC); gemmini_preload(NONE, ADD); gemmini_compute_preloaded(0, NONE); store_sums();",
        "wide",
        A @ B,
    ),
    "ws_small_tiles": (
        WS + "load_bias(); gemmini_extended_preload(BANK_ROWS, ACC, 5, 7, 5, 3);"
        "gemmini_extended_compute_preloaded(0, NONE, 7, 3, DIM, DIM); store_sums();",
        "wide",
        np.hstack([A[:3, :7] @ B[:7, :5], np.tile(BIAS[5:], (3, 1))]),
    ),
    "ws_strided_a": (
        "load_both(); gemmini_extended_config_ex(1, 0, 0, 2, 0, 0);"
        "gemmini_extended_preload(BANK_ROWS, ACC, DIM, DIM, DIM, 8);"
        "gemmini_extended_compute_preloaded(0, NONE, DIM, 8, DIM, DIM); store_sums();",
        "wide",
        A[::2] @ B,
    ),
    "ws_scaled_relu": (
        WS + "multiply(ACC); store_narrow(ACC, RELU, 0.004f);",
        "narrow",
        scaled(np.maximum(A @ B, 0), 0.004),
    ),
    "os_shifted": (
        "gemmini_config_ex(OUTPUT_STATIONARY, RELU, 8); load_both();"
        "gemmini_preload(0, NONE); gemmini_compute_preloaded(0, BANK_ROWS);"
        "gemmini_preload(NONE, 64); gemmini_compute_accumulated(BANK_ROWS, 0); store_narrow(64, 0, 1);",
        "narrow",
        scaled(np.maximum(A + A @ B + B @ A, 0), 2**-8),
    ),
    "os_transposed": (
        "load_both(); gemmini_extended_config_ex(OUTPUT_STATIONARY, 0, 0, 1, 1, 1);"
        "gemmini_preload(NONE, ACC); gemmini_compute_preloaded(0, BANK_ROWS); store_sums();",
        "wide",
        A.T @ B.T,
    ),
    "ties_go_to_even": (
        "static const int32_t sums[DIM] = {1, 3, 5, 7, -1, -3, -5, 255, -257};"
        "gemmini_config_ld(0); gemmini_mvin(sums, ACC); store_narrow(ACC, 0, 0.5f);",
        "narrow",
        np.array([0, 2, 2, 4, 0, -2, -2, 127, -128]),
    ),
    "mvin_saturates": (
        "gemmini_extended3_config_ld(DIM, 2.0f, 1, 0); gemmini_mvin(a, ACC); store_sums();",
        "wide",
        scaled(A, 2),
    ),
    "mvin_zeros_keep_other_lanes": (
        "load_both(); gemmini_fence(); gemmini_extended_mvin(NULL, 0, 4, DIM); store_narrow(0, 0, 1);",
        "narrow",
        A * (np.arange(16) >= 4),
    ),
    "wide_moves": (
        "gemmini_config_ld(128); gemmini_extended_mvin(a, 32, 50, 9);"
        "gemmini_config_st(50); gemmini_extended_mvout(narrow, 32, 50, 9); gemmini_fence();",
        "narrow",
        WIDE_A[:9, :50],
    ),
    "pooling": (
        "load_both(); gemmini_extended2_config_st(DIM, 0, 1, 2, 3, 2, 2, 2, 4, 4, 1, 1);"
        "gemmini_extended_mvout(narrow, 0, DIM, 0); gemmini_fence();",
        "narrow",
        pooled(A.reshape(4, 4, 16)),
    ),
    "in_place": (
        "memcpy(narrow, a, 256);" + WS + "gemmini_fence(); gemmini_mvin(narrow, 0); multiply(ACC);"
        "store_narrow(ACC, 0, 0.01f);",
        "narrow",
        scaled(A @ B, 0.01),
    ),
    "loop": (
        "loop(100, 50, 70, 0, 0);",
        "wide",
        in_rows_of(128, WIDE_A[:100, :70] @ WIDE_B[:70, :50] + ALL_BIAS[:50]),
    ),
    "loop_transposed_a": (
        "loop(70, 20, 33, 1, 0);",
        "wide",
        in_rows_of(128, WIDE_A.T[:70, :33] @ WIDE_B[:33, :20] + ALL_BIAS[:20]),
    ),
    "loop_transposed_b": (
        "loop(5, 90, 81, 0, 1);",
        "wide",
        in_rows_of(128, WIDE_A[:5, :81] @ WIDE_B.T[:81, :90] + ALL_BIAS[:90]),
    ),
    "convolution": (
        SETUP.format(1, 20) + "convolve(9, 35, 20, 3, 1, 1, 1, 0); gemmini_fence();",
        "narrow",
        convolved(9, 35, 20, 3, 1, 1),
    ),
    "convolution_of_repeated_pixels": (
        SETUP.format(2, 7) + "convolve(37, 3, 7, 7, 2, 3, 1, 0); gemmini_fence();",
        "narrow",
        convolved(37, 3, 7, 7, 2, 3),
    ),
    "convolution_dilated_and_pooled": (
        SETUP.format(1, 18) + "convolve(10, 17, 18, 3, 1, 1, 2, 2); gemmini_fence();",
        "narrow",
        convolved(10, 17, 18, 3, 1, 1, 2).reshape(4, 2, 4, 2, 18).max(axis=(1, 3)),
    ),
    "loops_alternate_halves": (
        "loop(16, 16, 16, 0, 0); loop(16, 16, 32, 0, 0); gemmini_config_st(4 * DIM);"
        "gemmini_mvout(wide, FULL + ACC_ROWS / 2); gemmini_fence();",
        "wide",
        WIDE_A[:16, :32] @ WIDE_B[:32, :16] + BIAS,
    ),
}

LOOP = "gemmini_loop_ws({}, 0, 0, 0, a, b, NULL, NULL, {}, DIM, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);"
LOOP_SETUP = WS + "gemmini_extended3_config_ld(DIM, 1, 0, 1);"

FAULTS = {
    "unset_load": ("gemmini_config_ld(16); gemmini_extended_mvin2(a, 0, 1, 1);", "mvin2: no config_ld has set slot 1"),
    "unset_store": ("gemmini_mvout(narrow, 0);", "no config_st"),
    "unset_execute": ("multiply(ACC);", "no config_ex"),
    "too_many_rows": (WS + "gemmini_extended_mvin(a, 0, 16, 17);", "17 rows"),
    "too_many_columns": (WS + "gemmini_extended_mvin(a, 0, 65, 1);", "1 to 64 columns"),
    "too_many_sums_in": (WS + "gemmini_extended_mvin(bias, ACC, 17, 1);", "1 to 16 columns"),
    "too_many_sums_out": ("gemmini_config_st(64); gemmini_extended_mvout(wide, FULL, 17, 1);", "1 to 16 columns"),
    "overlapping_blocks": (
        "gemmini_extended4_config_ld(64, 1, 0, 4, 0); gemmini_extended_mvin(a, 0, 32, 5);",
        "overlap",
    ),
    "beyond_scratchpad": (WS + "gemmini_mvin(a, 16369);", "rows 16369 to 16384 of the scratchpad, which has 16384"),
    "beyond_accumulator": (WS + "multiply(ACC + 1009);", "of the accumulator, which has 1024"),
    "negative_address": (WS + "gemmini_mvin(bias, INT32_MIN);", "make it unsigned"),
    "normalisation_bits": (WS + "gemmini_mvin(bias, ACC | 1 << 26);", "bits that must be 0"),
    "compute_alone": (WS + "multiply(ACC); gemmini_compute_accumulated(0, NONE);", "needs a preload of its own"),
    "preload_alone": (WS + "gemmini_preload(0, ACC); multiply(ACC);", "has had no compute"),
    "deadlock": (
        WS
        + "gemmini_config_st(DIM); gemmini_preload(0, ACC); for (int n = 0; n < 16; n++) gemmini_mvout(narrow, ACC);",
        "deadlock",
    ),
    "shared_adders": (WS + "multiply(ADD); gemmini_mvin(bias, ADD + 512);", "add to different banks"),
    "pooling_overtakes_load": (
        WS + "gemmini_mvin(a, 16); gemmini_extended2_config_st(DIM, 0, 1, 2, 2, 2, 2, 2, 5, 5, 0, 0);"
        "gemmini_extended_mvout(narrow, 0, DIM, 0);",
        "waits only for the mvin of row 0",
    ),
    "no_weights": (WS + "gemmini_preload(NONE, ACC); gemmini_compute_accumulated(0, NONE);", "put weights in"),
    "weights_not_latched": (
        WS + "multiply(ACC); gemmini_preload(0, ACC); gemmini_compute_accumulated(0, NONE);",
        "does not latch",
    ),
    "garbage_a": (WS + "gemmini_preload(0, ACC); gemmini_compute_preloaded(NONE, NONE);", "undefined"),
    "zero_stride": ("gemmini_issue(GEMMINI_CONFIG, 4, 0); multiply(ACC);", "row stride is 0"),
    "ws_transposes": ("gemmini_extended_config_ex(WEIGHT_STATIONARY, 0, 0, 1, 1, 1);", "both A and B"),
    "os_transposes": ("gemmini_extended_config_ex(OUTPUT_STATIONARY, 0, 0, 1, 0, 1);", "B without A"),
    "os_overflow": (
        "memset(a, -128, 256);" + OS + "gemmini_preload(NONE, NONE); gemmini_compute_preloaded(0, 0);"
        "gemmini_preload(NONE, ACC); gemmini_compute_accumulated(0, 0);",
        "524288 overflows the 20 bits",
    ),
    "unknown_funct": ("gemmini_issue(22, 0, 0);", "funct 22"),
    "loop_without_settings": (WS + "gemmini_issue(GEMMINI_LOOP_WS, 0, 0);", "funct 9"),
    "loop_beyond_scratchpad": (LOOP_SETUP + LOOP.format("1, 1, 257", 16), "8224 rows of the scratchpad"),
    "loop_beyond_accumulator": (LOOP_SETUP + LOOP.format("3, 11, 1", 16), "528 rows of the accumulator"),
    "loop_stride": (LOOP_SETUP + LOOP.format("1, 1, 1", 32), "32 bytes apart, but its configuration says 16"),
    "loop_dataflow": (OS + LOOP.format("1, 1, 1", 16), "config_ex for weight-stationary"),
    "convolution_stride": (SETUP.format(1, 7) + "convolve(8, 3, 7, 3, 2, 1, 1, 0);", "the convolution's stride"),
    "convolution_too_large": (SETUP.format(1, 7) + "convolve(24, 3, 7, 3, 1, 1, 1, 0);", "576 rows of the accumulator"),
    "too_many_pixels": (
        "gemmini_extended5_config_ld(9, 1, 0, DIM, 2, 0); gemmini_extended_mvin(a, 0, 9, 1);",
        "2 pixels",
    ),
    "load_overtakes_load": (WS + "gemmini_mvin(b, 8);", "row 8 of the scratchpad, and an earlier mvin may"),
    "store_overtakes_load": (
        WS + "gemmini_mvin(narrow, 64); gemmini_config_st(DIM); gemmini_mvout(narrow, 0);",
        "which a mvin may not have read yet",
    ),
    "cpu_overwrites_result": (
        WS + "gemmini_config_st(DIM); gemmini_mvout(narrow, 0); *(volatile int8_t *)narrow = 1; gemmini_fence();",
        "the CPU uses",
    ),
    "result_on_the_stack": (
        "int8_t tile[65536];" + WS + "gemmini_config_st(DIM); gemmini_mvout(tile + 32768, 0);"
        "number = ((volatile int8_t *)tile)[32768]; gemmini_fence();",
        "the CPU uses",
    ),
}

# Each fence is needed for another reason; `number` says which to leave out.
FENCED = (
    WS
    + """
    multiply(ACC); gemmini_config_st(DIM); gemmini_mvout(narrow, ACC);
    if (number != 0) gemmini_fence();
    gemmini_mvin(narrow, 0); gemmini_mvin(b, BANK_ROWS);
    if (number != 1) gemmini_fence();
    b[255]++;
    multiply(ACC); gemmini_mvout(narrow + 8192, ACC);
    if (number != 2) gemmini_fence();
    wide[0] = ((volatile int8_t *)narrow)[8192 + 17];
    gemmini_mvout(narrow + 4096, ACC);
    if (number != 3) gemmini_fence();
    """
)

REPEAT = "for (uint32_t n = 0; n < (uint32_t)number; n++) {{ {} }} gemmini_fence();"
SHORT = (
    "gemmini_extended_preload(NONE, ACC, DIM, DIM, DIM, {0});"
    "gemmini_extended_compute_accumulated(0, NONE, DIM, {0}, 0, 0);"
)

MOVES = "gemmini_config_ld(64); gemmini_config_st(64);"
EIGHT = "for (int block = 0; block < 8; block++) multiply(ADD);"
MVIN, MVOUT = "gemmini_extended_mvin(a + {}, {} + 48 * n, {}, {});", "gemmini_extended_mvout(narrow + {}, {}, {}, {});"


def repeated(body, first=""):
    return WS + MOVES + first + REPEAT.format(body)


# The cycles of 40 further repetitions on Gemmini's RTL, at L = 32 and H = 4.
COSTS = {
    "compute": (repeated("multiply(ADD);"), 640),
    "short_compute": (repeated(SHORT.format(10), "multiply(ACC);"), 400),
    "issue_bound": (repeated(SHORT.format(1), "multiply(ACC);"), 304),
    "one_bank": (repeated("gemmini_preload(16, ADD); gemmini_compute_preloaded(0, NONE);"), 1280),
    "transposed_b": (repeated("multiply(ADD);", "gemmini_extended_config_ex(1, 0, 0, 1, 0, 1);"), 1280),
    "reconfigured": (repeated("gemmini_config_ex(1, 0, 0); multiply(ADD);"), 2920),
    "wide_load": (repeated(MVIN.format(0, 16, 48, 16)), 3200),
    "narrow_load": (repeated(MVIN.format(0, 16, 16, 16)), 815),
    "misaligned_load": (repeated(MVIN.format(16, 16, 32, 16)), 3200),
    "one_row_load": (repeated(MVIN.format(0, 16, 16, 1)), 620),
    "scaled_load": (repeated(MVIN.format(0, 16, 16, 16), "gemmini_extended3_config_ld(16, 2, 0, 0);"), 2560),
    "load_to_another_bank": (repeated(MVIN.format(0, 8192, 48, 16) + EIGHT), 5120),
    "load_to_the_same_bank": (repeated(MVIN.format(0, 16, 48, 16) + EIGHT), 7040),
    "reused_rows": (repeated("gemmini_mvin(a, 0); multiply(ADD);", "multiply(ACC);"), 3880),
    "wide_store": (repeated(MVOUT.format(0, "ACC", 64, 16)), 4480),
    "narrow_store": (repeated(MVOUT.format(0, "ACC", 16, 16)), 1024),
    "misaligned_store": (repeated(MVOUT.format(16, "ACC", 32, 16)), 3200),
    "store_from_another_bank": (repeated(MVOUT.format(0, "ACC + 512", 64, 16) + EIGHT), 5120),
    "store_from_the_same_bank": (repeated(MVOUT.format(0, "ACC + 256", 64, 16) + EIGHT), 9480),
    "overlapping_loops": (LOOP_SETUP + "gemmini_fence();" + REPEAT.format(LOOP.format("2, 2, 2", 16)), 7040),
    "overlapping_convolutions": (SETUP.format(1, 16) + REPEAT.format("convolve(4, 16, 16, 3, 1, 1, 1, 0);"), 14880),
}

FRAGMENTS = {
    **{name: case[0] for table in (RESULTS, FAULTS, COSTS) for name, case in table.items()},
    "fenced": FENCED,
    "neighbour": WS + "gemmini_config_st(DIM); gemmini_mvout(narrow + 512, 0); narrow[511] = narrow[768] = 1;"
    "gemmini_mvin(narrow, 64); gemmini_fence();",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("gemmini"), PRELUDE, FRAGMENTS, [*GEMMINI_SIMULATOR, *SANITIZED])


def arrays(output):
    return {"narrow": np.frombuffer(output[:SIZE], np.int8), "wide": np.frombuffer(output[SIZE:], np.int32)}


@pytest.mark.parametrize("name", RESULTS)
def test_results(program, name):
    _, array, expected = RESULTS[name]
    np.testing.assert_array_equal(arrays(program.output(name))[array][: expected.size], expected.ravel())


def test_golden_result(program):
    assert list(arrays(program.output("ws_with_bias"))["wide"][:4]) == [-5139, -14498, -12048, 2211]


@pytest.mark.parametrize("name", FAULTS)
def test_faults(program, name):
    assert FAULTS[name][1] in program.fault(name)


def test_every_fence_is_missed(program):
    program.output("fenced")
    for number, reason in enumerate(["mvin: .* it reads", "the CPU changed", "the CPU uses", "may still be at work"]):
        report = program.fault("fenced", number)
        assert "a fence is missing" in report and re.search(reason, report)


def test_the_cpu_may_use_the_bytes_beside_a_result(program):
    narrow = arrays(program.output("neighbour"))["narrow"]
    assert list(narrow[511:769]) == [1, *A.ravel(), 1]


@pytest.mark.parametrize("name", COSTS)
def test_cycle_model(program, name):
    cycles = program.counters(name, 80)["cycles"] - program.counters(name, 40)["cycles"]
    assert cycles == pytest.approx(COSTS[name][1], rel=0.05)


def test_counters(program):
    counters = program.counters("loop")
    assert counters["scratchpad_load_bytes"] == 100 * 70 + 70 * 50
    assert counters["accumulator_load_bytes"] == counters["store_bytes"] == 4 * 100 * 50
    assert (counters["macs"], counters["commands"], counters["fences"]) == (100 * 64 * 80, 12, 1)


def test_another_design(tmp_path):
    parameters = (RUNTIME / "gemmini/include/gemmini_params.h").read_text()
    (tmp_path / "mine.h").write_text(parameters.replace("DIM 16", "DIM 8").replace("#define ACC_READ_FULL_WIDTH", ""))
    fragments = {
        "scaled": WS + "multiply(ACC); store_narrow(ACC, 0, 0.01f);",
        "sums": WS + "multiply(ACC); store_sums();",
        "os": OS,
        "to_scratchpad": WS + "multiply(64);",
    }
    flags = [*GEMMINI_SIMULATOR, f'-DGEMMINI_PARAMS="{tmp_path}/mine.h"', "-DGEMMINI_LEAN=1"]
    program = Program(tmp_path, PRELUDE, fragments, flags)
    expected = scaled(ALL_A[:64].reshape(8, 8) @ ALL_B[:64].reshape(8, 8), 0.01)
    np.testing.assert_array_equal(arrays(program.output("scaled"))["narrow"][:64], expected.ravel())
    assert "lacks ACC_READ_FULL_WIDTH" in program.fault("sums")
    assert "weight-stationary only" in program.fault("os")
    assert "cannot write results to the scratchpad" in program.fault("to_scratchpad")


GOLDEN_OPERANDS = {
    "config_ex(WEIGHT_STATIONARY, 0, 0)": "0 3f80000000010004 0001000000000000",
    "config_ld(16)": "0 3f80000000100101 0000000000000010",
    "extended3_config_ld(0, 1.0, 0, 2)": "0 3f80000000100111 0000000000000000",
    "extended_config_st(16, RELU, 0.5)": "0 0000000000000006 3f00000000000010",
    "mvin(0x1000, 4096)": "2 0000000000001000 0010001000001000",
    "preload(4096, 0xC0000000)": "6 0010001000001000 00100010c0000000",
    "compute_preloaded(0, GARBAGE_ADDR)": "4 0010001000000000 00100010ffffffff",
    "mvout(0x2000, 0x80000000)": "3 0000000000002000 0010001080000000",
}


def test_golden_operands(tenon):
    calls = "".join(f"gemmini_{call};" for call in GOLDEN_OPERANDS)
    source = f"""
        #include "include/gemmini.h"
        #include <inttypes.h>
        #include <stdio.h>
        void gemmini_issue(unsigned funct, uint64_t rs1, uint64_t rs2)
        {{ printf("%u %016" PRIx64 " %016" PRIx64 "\\n", funct, rs1, rs2); }}
        int main(void) {{ {calls} }}
    """
    tenon.tool("cc", *STRICT, *GEMMINI_INCLUDE, tenon.write("operands.c", source), "-o", "operands")
    assert tenon.tool("./operands").splitlines() == list(GOLDEN_OPERANDS.values())


def test_riscv64_instructions(tmp_path):
    golden = """
        void golden(void) {
            register uint64_t memory __asm__("x22") = 1, tile __asm__("x5") = 2;
            __asm__("" : "+r"(memory), "+r"(tile));
            gemmini_issue(GEMMINI_MVIN, memory, tile);
        }
        void use(void) { begin(); end(); }
    """
    (tmp_path / "rocc.c").write_text(PRELUDE + golden)
    compiler = "riscv64-unknown-elf-gcc --specs=picolibc.specs -O1 -c"
    compile_c(compiler, *STRICT, *GEMMINI_INCLUDE, tmp_path / "rocc.c", "-o", tmp_path / "rocc.o")
    listing = subprocess.check_output(["riscv64-unknown-elf-objdump", "-dr", tmp_path / "rocc.o"], text=True)
    assert "045b307b" in listing and "\tfence" in listing and "gemmini_issue" not in listing
