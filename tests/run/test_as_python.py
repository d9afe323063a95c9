"""A program behaves as it does under Python, and ends cleanly however it ends."""

import os
import signal

import pytest
from conftest import Folder


def test_arguments_streams_and_a_failure(folder: Folder) -> None:
    source = """
    print(__name__, sys.argv, input())
    x = put(torch.ones(32, 64))
    try:
        ttnn.matmul(x, x)
    except RuntimeError:
        print("ttnn refused", ttnn.to_torch(x + x).sum().item())
    ttnn.reshape(x, (5, 5))
    """
    folder.write("port.py", source)
    stdout, stderr = folder.run("--no-check", "port.py", "--out", "-h", stdin="typed\n", code=1)
    assert stdout == "__main__ ['port.py', '--out', '-h'] typed\nttnn refused 4096.0\n"
    assert f'port.py", line {folder.line_of("port.py", "reshape")}' in stderr
    assert "gr00t_bench_watcher" not in stderr
    row = folder.row("ttnn.add")
    assert (row["rel_l2"], row["accumulated_rel_l2"]) == (None, None)
    assert not folder.report()["run"]["complete"]


def test_pytest_gets_a_device_and_every_way_of_moving_values_works(folder: Folder) -> None:
    source = """
    import torch, ttnn
    X = torch.arange(40 * 64.0).reshape(40, 64) % 200
    def put(device, **more):
        return ttnn.from_torch(X, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, **more)
    def same(tensor, want=X, **more):
        return torch.equal(ttnn.to_torch(tensor, **more).float(), want)
    def test_values(device, tmp_path):
        x = put(device, mesh_mapper=ttnn.ReplicateTensorToMesh(device))
        assert same(x, mesh_composer=ttnn.ConcatMeshToTensor(device, dim=0))
        assert same(ttnn.get_device_tensors(x)[0]) and "63.0000" in str(x)
        assert x[3:4, 5:6].item() == 197 and x.to_list() == X.tolist()
        assert same(x.reshape([64, 40]), X.reshape(64, 40))
        view = ttnn.reshape(x, (1, 40, 64))
        ttnn.add_(view, view)
        assert same(x, 2 * X)
        ttnn.dump_tensor(tmp_path / "x.tensorbin", x)
        assert same(ttnn.load_tensor(tmp_path / "x.tensorbin", device=device), 2 * X)
        on_host = ttnn.allocate_tensor_on_host(x.spec, device)
        ttnn.copy_device_to_host_tensor(x, on_host)
        assert same(on_host, 2 * X)
        assert same(ttnn.reallocate(put(device)))
    """
    folder.write("test_port.py", source, prelude="")
    stdout, _ = folder.run("--exact", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    assert "1 passed" in stdout
    assert folder.row("ttnn.add_")["function"] == "test_values"


def test_a_call_with_no_exact_emulation_is_marked_or_stops(folder: Folder) -> None:
    source = """
    x = torch.rand(32, 32).bfloat16()
    try:
        y = ttnn.to_torch(ttnn.atan(put(x)))
    except Exception:
        print("swallowed")
    print(torch.equal(y, x.float().atan().bfloat16()))
    """
    folder.write("port.py", source)
    place = f"port.py:{folder.line_of('port.py', 'ttnn.atan')}"
    stdout, stderr = folder.run("port.py")
    assert stdout == "True\n"
    assert stderr.strip().startswith(f"NOT EXACT from {place} on, at ttnn.atan")
    assert not folder.row("ttnn.atan")["exact"]

    stdout, stderr = folder.run("--exact", "port.py", code=1)
    assert stdout == ""
    assert f"ttnn.atan at {place}" in stderr


def test_more_than_one_chip_stops_the_program(folder: Folder) -> None:
    folder.write("port.py", "import ttnn\nttnn.open_mesh_device(ttnn.MeshShape(1, 2))", prelude="")
    _, stderr = folder.run("port.py", code=1)
    assert "ttnn.open_mesh_device at port.py:2: it opens 2 chips" in stderr


def test_ctrl_c_keeps_the_report_and_leaves_no_process(folder: Folder) -> None:
    source = """
    import os, subprocess
    x = put(torch.ones(32, 32))
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print(os.getpid(), child.pid, flush=True)
    while True:
        ttnn.add(x, x)
    """
    folder.write("port.py", source)
    process = folder.start("run", "--backend", "emulator", "port.py")
    assert process.stdout
    pids = process.stdout.readline().split()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (process.returncode, len(pids)) == (130, 2)
    assert folder.row("ttnn.from_torch")["calls"] == 1
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "there is no script missing.py"),
        (["--exatc", "port.py"], "no flag --exatc"),
        (["--python", "/no/python", "port.py"], "cannot start /no/python"),
        (["--out", "port.py", "port.py"], "port.py"),
    ],
)
def test_bad_usage_is_refused(folder: Folder, words: list[str], message: str) -> None:
    folder.write("port.py", "print('ran')", prelude="")
    stdout, stderr = folder.run(*words, code=2)
    assert (stdout, message in stderr) == ("", True)
    assert [path.name for path in folder.path.rglob("*") if path.is_file()] == ["port.py"]


def test_a_convolution_runs_again_on_its_prepared_weights(folder: Folder) -> None:
    source = """
    x, w = torch.randn(1, 16, 8, 8), torch.randn(32, 16, 1, 1)
    want = torch.nn.functional.conv2d(x, w).permute(0, 2, 3, 1)
    x, w = put(x.permute(0, 2, 3, 1), layout=ttnn.ROW_MAJOR_LAYOUT), ttnn.from_torch(w.bfloat16())
    sizes = dict(in_channels=16, out_channels=32, batch_size=1, input_height=8, input_width=8)
    for _ in range(2):
        y, (w, _) = ttnn.conv2d(
            input_tensor=x, weight_tensor=w, device=device, kernel_size=(1, 1), stride=(1, 1),
            padding=(0, 0), return_weights_and_bias=True, **sizes)
        print(float((ttnn.to_torch(y).reshape(want.shape) - want).norm() / want.norm()) < 0.01)
    """
    folder.write("port.py", source)
    assert folder.run("port.py")[0] == "True\nTrue\n"
    assert not folder.row("ttnn.conv2d")["exact"]


def test_an_uploads_padding_shares_an_exponent_with_the_last_columns(folder: Folder) -> None:
    """Beside 1024, a step of bfp8 is 16."""
    source = """
    x = torch.ones(2, 20)
    x = ttnn.from_torch(x, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, pad_value=1024.0)
    print(ttnn.to_torch(ttnn.typecast(x, ttnn.bfloat8_b))[1, 14:18].tolist())
    """
    folder.write("port.py", source)
    assert folder.run("--exact", "port.py")[0] == "[1.0, 1.0, 0.0, 0.0]\n"
