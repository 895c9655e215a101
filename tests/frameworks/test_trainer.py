"""Hugging Face's Trainer saves weights on rank 0's host, and each rank's state on its own."""

import re

from tests.frameworks.jobs import BOTH, HEAVY, PATIENCE
from tests.support.jobs import log_of
from tests.support.wait import until

pytestmark = HEAVY

# Dropout makes the weights depend on every rank's random state.
TRAIN = """\
import hashlib, os, sys, time
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

class Pause(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        print("from step", state.global_step)
        self.first = state.global_step

    def on_step_end(self, args, state, control, **_):
        if "--pause" in sys.argv and state.global_step == self.first + 9:
            print("paused at", state.global_step)
            time.sleep(3600)

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (256, 8))]
args = TrainingArguments(
    "out", max_steps=22, save_steps=4, save_total_limit=2, per_device_train_batch_size=4,
    learning_rate=1e-2, use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True,
)
os.makedirs("out", exist_ok=True)
trainer = Trainer(model, args, train_dataset=rows, callbacks=[Pause()])
trainer.train(resume_from_checkpoint=get_last_checkpoint("out"))
weights = torch.cat([each.detach().flatten() for each in model.parameters()])
print("weights", hashlib.sha256(weights.numpy().tobytes()).hexdigest(), flush=True)
os._exit(0)  # gloo's threads sometimes abort while Python shuts down, which would cause a restart.
"""


def test_a_killed_rank_and_then_a_move_end_with_the_weights_of_an_undisturbed_run(lab, venv_all):
    desk = lab(3)
    for host in desk.hosts.values():
        host.use_venv(venv_all)
    desk.write("train.py", TRAIN)
    desk.inventory(
        {
            "command": "python train.py",
            "framework": "torch",
            "tensorboard": False,
            "grace": 1,
            "env": {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
            "roles": {"worker": {"count": 2, "restarts": 1}},
        }
    )

    def final_weights():
        status = desk.json("wait", timeout=PATIENCE)
        logs = [log_of(desk, status, name) for name in ("w-0", "w-1")]
        (weights,) = {re.findall(r"weights (\w{64})", log)[-1] for log in logs}
        return weights, logs

    def await_pause(status, step):
        def is_paused():
            return all(f"paused at {step}" in log_of(desk, status, n) for n in ("w-0", "w-1"))

        until(is_paused, PATIENCE)

    desk.orch("deploy", *BOTH, timeout=PATIENCE)
    undisturbed, _ = final_weights()

    status = desk.json("deploy", *BOTH, "--args", "--pause", timeout=PATIENCE)
    await_pause(status, 9)
    desk.hosts["gpu2"].run(f"kill -9 {desk.process('w-1')['pid']}")
    await_pause(status, 17)
    assert "from step 8" in log_of(desk, status, "w-1")

    desk.orch("kill")
    desk.orch("resume", "--hosts", "gpu3,gpu2", timeout=PATIENCE)
    weights, logs = final_weights()
    assert [process["host"] for process in desk.status()["processes"]] == ["gpu3", "gpu2"]
    assert all("from step 16" in log for log in logs)
    assert weights == undisturbed
    (out,) = desk.hosts["gpu3"].home.glob(".orchestrator/runs/*/code/out")
    assert sorted(path.name for path in out.iterdir()) == ["checkpoint-20", "checkpoint-22"]
