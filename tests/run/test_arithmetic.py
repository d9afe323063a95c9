"""Element-wise calls and reductions under `run`: their references, and what is not exact."""

from conftest import Folder


def test_each_reference_computes_what_ttnn_does(folder: Folder) -> None:
    """In fp32 the emulator, which has the simulator's bits, is close to the true result."""
    folder.write(
        "port.py",
        """
        x, column = (put(torch.rand(2, 3, 40, n) + 0.5, ttnn.float32) for n in (50, 1))
        ttnn.subtract(column, x, input_tensor_b_activations=[ttnn.UnaryOpType.EXP])
        ttnn.divide(2.0, x, activations=[ttnn.UnaryOpType.SQRT])
        for name in "sigmoid tanh exp sqrt rsqrt reciprocal square neg abs".split():
            getattr(ttnn, name)(x)
        ttnn.pow(x, 3)
        ttnn.min(0.3 / x, dim=-1)
        ttnn.sum(x, dim=[1, 3], scalar=0.5)
        ttnn.mean(x, dim=-2, keepdim=True)
        ttnn.max(x)
        ttnn.max(put(torch.rand(40, 50)), dim=0, scalar=-2.0)
        """,
    )
    folder.run("--exact", "port.py")
    rows = folder.report()["rows"]
    errors = [row["rel_l2"] for row in rows if row["operation"] != "ttnn.from_torch"]
    assert len(errors) >= 16
    assert max(errors) < 1e-6


def test_a_setting_that_is_not_modelled_is_marked(folder: Folder) -> None:
    folder.write(
        "port.py",
        """
        x = put(torch.rand(32, 32))
        ttnn.tanh(x, fast_and_approximate_mode=True)
        ttnn.pow(x, 0.5)
        ttnn.add(x, x, activations=[ttnn.UnaryOpType.LOG])
        """,
    )
    folder.run("port.py")
    inexact = {row["line"] for row in folder.report()["rows"] if not row["exact"]}
    calls = ("ttnn.tanh", "ttnn.pow", "ttnn.add")
    assert inexact == {folder.line_of("port.py", call) for call in calls}
