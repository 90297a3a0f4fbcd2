"""What each platform's build must do. With a cross build in CNTK_BUILD, its programs run under an emulator."""

import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from conftest import BUILD, ROOT, assert_close, command_for, results, run, tool
from training_runs import Project, figures, sgd

CROSS = tool("CROSSCOMPILING_EMULATOR").rpartition("run-")[2]
NATIVE = ROOT / "build" if CROSS else BUILD


def succeed(*arguments, **options):
    finished = run(*arguments, **options)
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.mark.skipif(not CROSS, reason="test_packaging.py tries this machine's archive")
def test_the_demo_runs_from_the_archive(tmp_path):
    settings = [f"BUILD={BUILD}", f"CROSS={CROSS}"]
    subprocess.run(["make", "-C", ROOT, "--old-file=all", "package", *settings], check=True, capture_output=True)
    archive = max(BUILD.glob("cntk-*-*.*[pz]"), key=lambda path: path.stat().st_mtime)
    subprocess.run([tool("COMMAND"), "-E", "tar", "xf", archive], cwd=tmp_path, check=True)
    [installed] = tmp_path.iterdir()
    assert (installed / "share/doc/cntk/third-party/nlohmann_json").is_dir()
    shutil.copytree(ROOT / "samples/configs", tmp_path / "samples/configs")
    for line in [
        "cntk-train configFile=samples/configs/tagger.cntk outputDir=. deviceId=cpu",
        "cntk-convert tagger.model -o tagger.onnx --to onnx --verify",
        "cntk-convert tagger.model -o tagger.plan --to plan",
        "cntk-eval tagger.plan --input samples/configs/data/requests.test.ctf --labels tags",
    ]:
        finished = succeed(*line.split(), installed=installed, cwd=tmp_path)
    assert float(re.search(r"errors: .*\((.*)%\)", finished.stderr)[1]) < 2


@pytest.mark.parametrize(("writer", "reader"), [(BUILD, NATIVE), (NATIVE, BUILD)], ids=["out", "in"])
def test_models_plans_and_checkpoints_cross_between_platforms(writer, reader, tmp_path):
    project, unbroken = Project(tmp_path / "moved"), Project(tmp_path / "unbroken")
    train = "cntk-train", "configFile=run.cntk"
    succeed(*train, build=writer, cwd=project.folder)
    expected = results(project / "models/m", project / "data.ctf", build=writer)
    for kind in "native", "plan", "onnx", "cntk":
        succeed("cntk-convert", project / "models/m", "-o", project / kind, "--to", kind, build=writer)
        assert_close(results(project / kind, project / "data.ctf", build=reader), expected)

    resumed = succeed(*train, sgd("maxEpochs=5"), build=reader, cwd=project.folder).stderr
    whole = succeed(*train, sgd("maxEpochs=5"), build=reader, cwd=unbroken.folder).stderr
    assert figures(resumed, "[Training]", "ce") == pytest.approx(figures(whole, "[Training]", "ce")[3:], rel=1e-4)


def test_paths_may_be_long_and_in_any_script(tmp_path):
    project = Project(tmp_path)
    far = "/".join(["données-модель-模型-🙂-0123456789"] * 10)
    project.log(f"modelPath={far}/β")
    shutil.copy(project / "data.ctf", project / far / "δ.ctf")
    succeed("cntk-eval", f"{far}/β", "--input", f"{far}/δ.ctf", "--output", f"{far}/ω.npz", cwd=tmp_path)
    assert (200, 1, 3) in [array.shape for array in np.load(project / far / "ω.npz").values()]
    assert f"{far}/ψ: " in run("cntk-eval", f"{far}/ψ", "--input", "data.ctf", cwd=tmp_path).stderr


def test_a_run_is_locked_and_ctrl_c_saves_it(tmp_path):
    project = Project(tmp_path)
    endless = sgd("epochSize=1000000000; numMBsToShowResult=100")
    command = ["env", "--default-signal=INT", *command_for("cntk-train"), "configFile=run.cntk", "traceLevel=1"]

    def interrupted(meanwhile):
        with subprocess.Popen([*command, endless], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            log = ""
            while "]-Minibatch[" not in log and (line := process.stderr.readline()):
                log += line
            try:
                meanwhile()
            finally:
                process.send_signal(signal.SIGINT)
            log += process.stderr.read()
        assert process.returncode != 0 and "Interrupted after" in log
        return log

    def try_to_join():
        assert "another run is training" in project.failure()

    interrupted(try_to_join)
    assert [name for name in project.models() if name.endswith((".lock", ".partial"))] == []
    assert "Resuming at epoch" in interrupted(lambda: None)


@pytest.mark.skipif(not CROSS, reason="this machine's build may have them")
def test_what_is_missing_is_one_line(tmp_path):
    project = Project(tmp_path)
    (tmp_path / "damaged.dll").write_text("no library")
    for argument, cause in [
        ("deviceId=0", "no GPU support"),
        ("plugins=absent.dll", "No such file"),
        ("plugins=damaged.dll", "damaged.dll: "),
    ]:
        message, quoted = project.failure(argument).splitlines()
        assert cause in message and quoted.strip() == argument
