"""The Triton kernels compile to machine code, which needs no GPU. `test_kernels.py` checks what they compute."""

import pytest

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from scouting_sr.core.nn._kernels import gpu  # noqa: E402

TARGETS = {
    "T4": (GPUTarget("cuda", 75, 32), "cubin"),
    "A100": (GPUTarget("cuda", 80, 32), "cubin"),
    "H100": (GPUTarget("cuda", 90, 32), "cubin"),
    "MI300": (GPUTarget("hip", "gfx942", 64), "hsaco"),
}


def machine_code(kernel, target, types, constants, **options):
    gpu_target, binary = TARGETS[target]
    signature = {name: "constexpr" if name in constants else types[name] for name in kernel.arg_names}
    return triton.compile(ASTSource(kernel, signature, constants), target=gpu_target, options=options).asm[binary]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize(("channels", "angular"), [(2, True), (64, False)])
@pytest.mark.parametrize("target", TARGETS)
def test_the_neighbour_search_compiles(target, channels, angular):
    types = {"points": "*fp32", "offsets": "*i64", "rows": "*i32"}
    constants = {"channels": channels, "k": 16, "angular": angular, "block": 16, "width": 64}
    assert machine_code(gpu._search_kernel, target, types, constants, enable_fp_fusion=False).startswith(b"\x7fELF")


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("target", "precision"), [("T4", "fp32"), ("A100", "bf16"), ("H100", "fp32"), ("MI300", "fp32")]
)
def test_the_edge_mean_compiles(target, precision, backward):
    types = dict.fromkeys(["centre", "neighbour", "out", "grad"], f"*{precision}")
    types |= {"d_neighbour": "*fp32", "rows": "*i32", "size": "i32"}
    constants = {"channels": 48, "k": 16, "backward": backward, "block": 32, "width": 64}
    assert machine_code(gpu._edges_kernel, target, types, constants, enable_fp_fusion=True).startswith(b"\x7fELF")
