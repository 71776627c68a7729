"""The binding among Python's own ways: imports, threads, signals, workers and exiting."""

import atexit
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
import torch
from small_models import OFTEN, assert_raised, assert_same, attached, batch, loss_of, train, weights

import farsync
from programs import finish, start, wait_until, write_run_file
from ranks import LiveRun, run_alone, run_ranks


def test_a_place_needs_no_torch_and_tells_every_rank_apart(tmp_path):
    script = """if True:
        import sys, farsync
        p = farsync.place()
        assert issubclass(farsync.Stopped, SystemExit) and "torch" not in sys.modules
        print(p.region, p.region_index, p.region_count, p.rank, p.rank_count, p.is_main,
              *p.data_shard(), p.seed(1))"""

    def rank():
        # The agent that a worker opens does not take its rank's place.
        line = subprocess.check_output([sys.executable, "-c", script], text=True)
        _, _, sync = attached()
        sync.finish()
        assert line.split()[-1] == str(sync.seed(1)) != str(sync.seed(2))
        with pytest.raises(farsync.Error, match="attached already"):
            attached()
        return line.rsplit(maxsplit=1)

    places, seeds = zip(*run_ranks(rank, tmp_path, (2, 1)).everyone, strict=True)
    assert places == ("r0 0 2 0 2 True 0 4", "r0 0 2 1 2 False 2 4", "r1 1 2 0 1 False 1 2")
    assert len(set(seeds)) == 3


def test_a_data_loader_may_fork_after_attaching(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (batch(farsync.place().seed(step)) for step in range(3))

    def rank():
        model, optimizer, sync = attached()
        for _ in range(2):
            for inputs in torch.utils.data.DataLoader(
                Stream(), batch_size=None, num_workers=1, multiprocessing_context="fork"
            ):
                loss_of(model, inputs).backward()
                optimizer.step()
        sync.finish()
        return weights(model)

    assert_same(*run_ranks(rank, tmp_path, (2, 1), OFTEN).everyone)


def test_a_forked_child_that_raises_and_exits_leaves_the_run_alone(tmp_path):
    def rank():
        model, optimizer, sync = attached()
        if os.fork() == 0:
            try:
                sync.finish()
            except farsync.Error as error:
                sys.excepthook(*sys.exc_info())
                atexit._run_exitfuncs()
                os._exit("forked child" not in str(error))
        assert os.wait()[1] == 0
        train(model, optimizer, sync, 5)
        sync.finish()

    assert run_ranks(rank, tmp_path, [1], OFTEN).summary["steps"] == 5


def test_a_spawned_worker_can_be_given_the_place(tmp_path):
    def rank():
        model, optimizer, sync = attached()
        sys.modules["__main__"].__spec__ = sys.modules["__main__"].__file__ = None  # Not pytest.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(farsync.Place.seed, (sync, 3)) == sync.seed(3)
        train(model, optimizer, sync, 5)
        sync.finish()

    assert run_ranks(rank, tmp_path, [1], OFTEN).summary["steps"] == 5


WAITS = ("__init__", "call", "advance", "wait")  # The methods of Agent that wait.


def seconds_to_interrupt(wait):
    """Presses Ctrl-C from a thread, which runs during the wait only if that releases the GIL."""
    pressed = []

    def press_ctrl_c():
        glimpses = 0
        while glimpses < 10:
            frame = sys._current_frames()[threading.main_thread().ident]
            glimpses = glimpses + 1 if frame.f_code.co_name in WAITS else 0
            time.sleep(0.02)
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        wait()
    return time.monotonic() - pressed[0]


@pytest.mark.parametrize("ranks", [(1, 1), (2,)], ids=["for a round", "for gradients"])
def test_ctrl_c_ends_a_wait_within_a_second_and_no_wait_holds_the_gil(tmp_path, ranks):
    def rank():
        model, optimizer, sync = attached()
        if not sync.is_main:
            return wait_until((tmp_path / "interrupted").exists)
        seconds = seconds_to_interrupt(lambda: train(model, optimizer, sync, 10))
        (tmp_path / "interrupted").touch()
        return seconds

    assert run_ranks(rank, tmp_path, ranks, OFTEN, fails=True).everyone[0] < 1


def test_ctrl_c_ends_the_wait_for_a_coordinator():
    def script():
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            os.environ["FARSYNC_COORDINATOR"] = f"127.0.0.1:{unheard.getsockname()[1]}"
            os.environ["FARSYNC_REGION"] = "r0"
            return seconds_to_interrupt(farsync.place)

    assert run_alone(script, timeout=30) < 1


def test_an_uncaught_exception_is_its_regions_cause_and_the_others_train_on(tmp_path):
    def rank():
        model, optimizer, sync = attached()
        train(model, optimizer, sync, 3)
        if sync.rank == 1:
            raise OSError("données/\udcff is corrupt")
        train(model, optimizer, sync, 100)
        sync.finish()

    with LiveRun(tmp_path, (2, 1), OFTEN) as run:
        failing, other = run.start_all(rank)
        assert_raised(failing.results(may_raise=True)[0], "OSError: données/", "is corrupt")
        other.results()
        assert run.ended()["steps"] == 100
    assert "OSError: données/" in run.log


def test_a_script_that_ends_without_finishing_fails_the_run_and_says_why(tmp_path):
    script = """if True:
        import torch, farsync
        model = torch.nn.Linear(2, 2)
        farsync.attach(model, [], auto_step=False).advance()"""
    run = start("run", write_run_file(tmp_path, [1], "failures.attempts = 1"),
                "--dir", tmp_path / "run", "--", sys.executable, "-c", script)  # fmt: skip
    assert "the script ended without sync.finish()" in finish(run, status=1).err.splitlines()[-1]
