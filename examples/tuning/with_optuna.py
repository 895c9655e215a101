"""Let Optuna choose the values, and run each of its trials on the hosts.

Run it from the folder above examples/: python examples/tuning/with_optuna.py [TRIALS] [AT_ONCE]
"""

import math
import sys

import optuna

from orchestrator import State, deploy

COMMAND = "python examples/tuning/train.py --lr {lr} --width {width}"


def run_batch(study: optuna.Study, size: int) -> None:
    """Run a batch as one deploy, with a process for each of Optuna's trials."""
    trials = [study.ask() for _ in range(size)]
    each = {
        "lr": [trial.suggest_float("lr", 1e-4, 1, log=True) for trial in trials],
        "width": [trial.suggest_int("width", 8, 64) for trial in trials],
    }
    with deploy(COMMAND, name="optuna", each=each, gpus=0) as run:
        run.wait()
        rows = {(row.values["lr"], row.values["width"]): row for row in run.results()}
    for trial in trials:
        row = rows[str(trial.params["lr"]), str(trial.params["width"])]
        loss = row.metrics.get("val_loss")
        if row.state is State.SUCCEEDED and loss and math.isfinite(loss.last):
            study.tell(trial, loss.last)
        else:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)


def main(total: int = 24, at_once: int = 4) -> None:
    sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True)
    study = optuna.create_study(direction="minimize", sampler=sampler)
    for done in range(0, total, at_once):
        run_batch(study, min(at_once, total - done))
    print(f"best val_loss {study.best_value} with {study.best_params}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
