import sys

import psutil

from jobs import mpiexec, run_command
from running import in_background, long_demo, wait_for


def launch(*arguments):
    return [sys.executable, "-m", "dtrain_launch", "local", "-n", "2", "--launcher", mpiexec(), *arguments]


def test_a_killed_rank_and_then_a_stop_end_in_the_unbroken_model(tmp_path, dtrain):
    dtrain(*long_demo(tmp_path, "whole"), ranks=2).succeeded()
    command = launch("--", *long_demo(tmp_path, "broken"))
    with in_background(command, tmp_path) as launcher:
        wait_for((tmp_path / "broken/spirals.dnn.1").exists)  # the model, not its checkpoint, ends an epoch
        psutil.Process(launcher.pid).children(recursive=True)[-1].kill()
        wait_for(lambda: "restart 1" in (tmp_path / "console.txt").read_text())
        wait_for((tmp_path / "broken/spirals.dnn.3").exists)
        launcher.terminate()
        assert launcher.wait(60) == 75
    assert (tmp_path / "console.txt").read_text().count("Finished Epoch[ 1 of") == 1
    run_command([*command, "train=[makeMode=true]"], tmp_path).succeeded()
    assert (tmp_path / "broken/spirals.dnn").read_bytes() == (tmp_path / "whole/spirals.dnn").read_bytes()


def test_a_users_error_is_not_retried(tmp_path):
    run = run_command(launch("--", *long_demo(tmp_path, "out", "train=[file=missing.txt]")), tmp_path)
    assert "missing.txt" in run.failed()
    assert "restart" not in run.output


def test_restarts_are_bounded(tmp_path):
    dying = ["--launcher", "sh -c 'echo started; kill -9 $$'", "--max-restarts=2"]
    run = run_command(launch(*dying, "--", *long_demo(tmp_path, "out")), tmp_path)
    assert (run.status, run.output.count("started")) == (137, 3)


def test_a_sweep_runs_its_tasks_in_turn(tmp_path):
    job = long_demo(tmp_path, "out", "train=[SGD=[maxEpochs=1; epochSize=0]]")
    run_command(launch("-n", "1", "--sweep", "learningRatesPerMB=0.1,0.2", "--", *job), tmp_path).succeeded()
    assert len({path.read_bytes() for path in tmp_path.glob("out/*/spirals.dnn")}) == 2
