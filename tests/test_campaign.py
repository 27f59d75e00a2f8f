"""The start of the campaign of random models: one round of the targets."""

import itertools
import re

import numpy as np
import pytest
from conftest import COMMAND

from tests.campaign.batch import Shell, check
from tests.campaign.cases import BATCH, Case, Toolchain, case_of, target_round, toolchain_of
from tests.campaign.model import Model

BATCHES = 30
CASES = 32  # of each batch


@pytest.mark.parametrize("first", range(0, BATCHES * BATCH, BATCH))
def test_random_models_agree_with_their_oracles(tmp_path, first):
    toolchain = toolchain_of(first, target_round(COMMAND))
    cases = [case_of(seed, toolchain.target) for seed in range(first, first + CASES)]
    verdicts = check(Shell(COMMAND), toolchain, cases, tmp_path)
    assert len(verdicts) == CASES
    assert not {seed: verdict for seed, verdict in verdicts.items() if verdict}, toolchain


def test_cortex_m0_passes_a_pointer_again_after_a_call(tmp_path):
    """GCC 12 left out the second load of the workspace's address. The hooks of `tenon run` hide that."""
    text = """
    kernel turn(x: i8[2, 5, 2, 3]) -> (y: i8[2, 2, 3, 5]) { y[i, j, k, l] = x[i, l, j, k] }
    kernel twice(x: i8[2, 2, 3, 5]) -> (y: i8[2, 2, 3, 5]) { y[i, j, k, l] = x[i, j, k, l] * 2 }
    kernel real(x: i8[2, 2, 3, 5]) -> (y: f32[2, 2, 3, 5]) { y[i, j, k, l] = f32(x[1 - i, j, k, l]) * 0.5 }
    schedule twice {}
    graph g(x: i8[2, 5, 2, 3]) -> (y: f32[2, 2, 3, 5]) { a = turn(x); b = twice(a); y = real(b) }
    """
    x = np.arange(60, dtype=np.int8).reshape(2, 5, 2, 3)
    y = np.float32(x.transpose(0, 2, 3, 1)[::-1])
    case = Case(0, Model("tn", "model.tn", text.encode(), [], [x], lambda _: [(y, y)]), [], [], None, None)
    assert check(Shell(COMMAND), Toolchain("cortex-m0", "gcc", ["-Os"]), [case], tmp_path) == {0: None}


def test_short_branches_reach_across_heliums_predicated_stores(tmp_path):
    toolchain = Toolchain("cortex-m55", "gcc", ["-O3", "-mno-unaligned-access"])
    assert check(Shell(COMMAND), toolchain, [case_of(11141, toolchain.target)], tmp_path) == {11141: None}


def test_an_unsigned_bilinear_resize_fuses_no_product(tmp_path):
    toolchain = Toolchain("host", "gcc", ["-O2", "-ffp-contract=fast"])
    assert check(Shell(COMMAND), toolchain, [case_of(17563, toolchain.target)], tmp_path) == {17563: None}


class Damaging(Shell):
    """Makes each model run `statement` before it returns, in which `last` is its last output's first byte."""

    def __init__(self, statement):
        super().__init__(COMMAND)
        self.statement = statement

    def tenon(self, *words, **options):
        output = super().tenon(*words, **options)
        if words[0] == "build":
            folder = words[words.index("-o") + 1]
            source = folder / f"{folder.name}.c"
            body, _, end = source.read_text().rpartition("return 0;")
            last = re.findall(r"(\w+),\s+void \*workspace\)", body)[-1]
            source.write_text(f"{body}uint8_t *last = (uint8_t *){last}; {self.statement}; return 0;{end}")
        return output


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [("last[0] ^= 1", "is wrong in 1 of"), ("last[-1] ^= 1", "not its own"), ("__builtin_trap()", "signal")],
)
def test_it_notices_one_wrong_bit(tmp_path, statement, phrase):
    cases = (case_of(seed, "c") for seed in itertools.count())
    case = next(each for each in cases if each.model.kind == "tflite-int8" and not each.options + each.pools)
    assert phrase in check(Damaging(statement), Toolchain("c", "gcc", ["-O0"]), [case], tmp_path)[case.seed]
