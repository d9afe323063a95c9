"""`advise` on a program's run. Each fix is then made, and ttnn must run it as the advice said."""

from conftest import Folder

PROGRAM = """
L1 = ttnn.L1_MEMORY_CONFIG
q, k, v = (put(torch.randn(1, 4, 256, 64)) for _ in range(3))
chunks = ttnn.SDPAProgramConfig(
    compute_with_storage_grid_size=(2, 1), q_chunk_size=32, k_chunk_size=32
)
def show(y):
    values = ttnn.to_torch(y).double()
    print(y.dtype, y.memory_config().buffer_type, float(values.norm()), float(values.sum()))
y = ttnn.transformer.scaled_dot_product_attention(q, k, v, program_config=chunks)
show(y)
x, weight = put(torch.randn(1, 1, 32, 4096)), put(torch.rand(1, 4096))
y = ttnn.rms_norm(x, weight=weight, epsilon=1e-5)
show(y)
a = put(torch.randn(1, 1, 512, 512))
rows = ttnn.to_layout(a, ttnn.ROW_MAJOR_LAYOUT)
tiles = ttnn.to_layout(rows, ttnn.TILE_LAYOUT)
show(tiles)
total = ttnn.add(a, a)
near = ttnn.to_memory_config(total, L1)
show(near)
shared = ttnn.multiply(a, a)
copied = ttnn.to_memory_config(shared, L1)
show(shared), show(copied)
"""


def test_each_fix_runs_and_keeps_the_bits_if_it_says_so(folder: Folder) -> None:
    folder.write("port.py", PROGRAM)
    before, _ = folder.run("port.py")
    stdout, _ = folder.call("advise", "results/run.json", "--backend", "emulator")
    fixes = folder.report("results/advise.json")["results"]["fixes"]
    by_line = {fix["changed"][0]["line"]: fix for fix in fixes}
    lines = [
        folder.line_of("port.py", words)
        for words in ["_attention(", "rms_norm(", "rows = ", "total = "]
    ]
    # The product is read twice, so its move must stay.
    assert sorted(by_line) == lines, stdout
    attention, norm, layouts, move = (by_line[line] for line in lines)
    assert [fix["kind"] for fix in (layouts, move)] == ["remove", "merge"]
    assert "memory_config=ttnn.L1_MEMORY_CONFIG" in move["action"]
    assert move["condition"] is None
    assert f"port.py:{lines[0]}" in stdout

    source = (folder.path / "port.py").read_text().splitlines()
    edits = {
        lines[0]: attention["python"],
        lines[1]: norm["python"],
        lines[2]: "",
        lines[2] + 1: "tiles = a",
        lines[3]: "",
        lines[3] + 1: "near = ttnn.add(a, a, memory_config=ttnn.L1_MEMORY_CONFIG)",
    }
    fixed = "\n".join(edits.get(number, line) for number, line in enumerate(source, 1))
    folder.write("fixed.py", fixed, prelude="")
    after, _ = folder.run("--out", "fixed.json", "fixed.py")
    for fix, old, new in zip(
        [attention, norm, layouts, move], before.splitlines(), after.splitlines(), strict=False
    ):
        assert old.split()[:2] == new.split()[:2]
        assert abs(float(new.split()[2]) / float(old.split()[2]) - 1) < 0.05
        assert fix["changes_bits"] or old == new
    old_us, new_us = (
        folder.report(name)["results"]["predicted_us"]
        for name in ["results/run.json", "fixed.json"]
    )
    # The advice also counts the gaps before the norm's two moves.
    assert abs(old_us - new_us - sum(fix["saving_us"] for fix in fixes) - 1.0) < 0.01
