"""Tenon side by side with its peers: `make bench`."""

import os
import sys

# The peers read these once, as they load. Each must choose its own best kernels, whatever the caller's environment
# pins, and idle workers would spin beside what is being timed.
for pin in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR", "ONEDNN_MAX_CPU_ISA"):
    os.environ.pop(pin, None)
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", TVM_NUM_THREADS="1", MKL_THREADING_LAYER="SEQUENTIAL")

# Importing OpenVINO reports to its makers, unless this module cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
