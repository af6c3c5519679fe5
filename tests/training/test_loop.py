import os
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import pulse_interop as pi
from pulse_interop.model import inference, objective
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.training import optimizer
from pulse_interop.training.pretraining import pretrain
from tests.training.ward import SMALL, deaths, part, small, tune, ward

ROOT = Path(__file__).parents[2]


def train(out, epochs=3):
    site = ward(40)
    settings = {"network": SMALL, "checkpoint_seconds": 0}
    options = {"labels": deaths(site), "cohort": "all", "preset": "tiny", "device": "cpu"}
    return pi.finetune(site, out, epochs=epochs, settings=settings, **options).trained


def killed_midway(out):
    step = optimizer.Optimizer.step

    def fatal(self, batches, number):
        if number == 6:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(self, batches, number)

    optimizer.Optimizer.step = fatal
    train(out)


def exact_runs():
    """Three ways of training, in fp32 and with no dropout, on batches that don't divide by two."""
    site, exact = ward(45), {"network__dropout": 0}
    odd = {"pretrain__batch_stays": 7, "finetune__batch_stays": 1}
    with pytest.MonkeyPatch.context() as patch:
        for module in (optimizer, objective):
            patch.setattr(module, "mixed_precision", lambda _: nullcontext())
        models = [pretrain([part(site)], small(name, **exact, **odd)) for name in ("paper", "tiny")]
        models.append(tune(part(site), deaths(site), 24, small(**exact, **odd)))
    return [
        torch.tensor(inference.predict(model, site, 24, embed=True).embeddings) for model in models
    ]


def in_new_process(code, *launcher):
    command = [*launcher, sys.executable, "-c", f"from tests.training.test_loop import *; {code}"]
    threads = {"OMP_NUM_THREADS": str(1 if launcher else torch.get_num_threads())}
    return subprocess.run(command, cwd=ROOT, env=os.environ | threads, timeout=600).returncode


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, caplog):
    out = tmp_path / "model"
    assert in_new_process(f"killed_midway({str(out)!r})") == -signal.SIGKILL
    assert not out.exists()
    with caplog.at_level("INFO", "pulse_interop"):
        resumed = train(out)
    assert "Resuming after step 4 of 12" in caplog.text
    assert resumed.version == train(None).version
    assert [row["epoch"] for row in resumed.log] == [1, 2, 3]
    assert list(tmp_path.iterdir()) == [out]


def test_a_run_with_other_settings_does_not_resume(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pulse_interop.training.inheritance.calibrate", None)
        with pytest.raises(TypeError):
            train(tmp_path / "model")
    assert train(tmp_path / "model", epochs=2).version == train(None, epochs=2).version


def test_two_processes_match_one(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    code = f"torch.save(exact_runs(), {str(tmp_path)!r} + '/' + os.environ['RANK'])"
    assert in_new_process(code, *torchrun) == 0
    alone = exact_runs()
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / rank), alone, atol=1e-4, rtol=0)


def test_accumulating_gradients_changes_nothing(monkeypatch):
    whole = exact_runs()
    monkeypatch.setattr(Tokenizer, "event_budget", lambda *_: 130)
    torch.testing.assert_close(exact_runs(), whole, atol=1e-4, rtol=0)


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_nothing(tmp_path):
    settings = {"network": SMALL, "pretrain.learning_rate": 1e30}
    with pytest.raises(
        pi.InputError, match=r"no longer a finite number\. Lower pretrain\.learning"
    ):
        pi.pretrain(ward(40), tmp_path / "model", preset="tiny", settings=settings)
    assert not list(tmp_path.iterdir())
