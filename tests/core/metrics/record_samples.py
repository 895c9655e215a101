"""Record the files in samples/ again, from real frameworks in a terminal like a process's own.

Run `python record_samples.py NAME...` with torch, TensorFlow, transformers, lightning and
tensorboardX installed. Each sample's truth, from the framework itself, goes in NAME.json.
"""

import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"


def keras():
    import keras
    import numpy

    x = numpy.random.default_rng(0).normal(size=(256, 4))
    y = x.sum(axis=1) > 0
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1, activation="sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    board = keras.callbacks.TensorBoard("logs", write_graph=False)
    return model.fit(x, y, epochs=4, validation_split=0.25, callbacks=[board]).history


def trainer():
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    data = [{"input_ids": torch.tensor([i % 8] * 4), "labels": i % 2} for i in range(32)]
    arguments = transformers.TrainingArguments(
        "out", num_train_epochs=4, logging_steps=2, eval_strategy="epoch", learning_rate=0.01
    )
    model = transformers.BertForSequenceClassification(config)
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    history = trainer.state.log_history
    return {name: [row[name] for row in history if name in row] for name in ("loss", "eval_loss")}


def lightning(bar="TQDMProgressBar"):
    import lightning
    import torch

    truth = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def loss(self, x):
            return (self.layer(x)[:, 0] - x.sum(dim=1)).square().mean()

        def training_step(self, x):
            self.log("train_loss", self.loss(x), prog_bar=True)
            return self.loss(x)

        def validation_step(self, x):
            self.log("val_loss", self.loss(x), prog_bar=True)

        def on_validation_end(self):
            if not self.trainer.sanity_checking:
                truth.append(float(self.trainer.callback_metrics["val_loss"]))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.03)

    loader = torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8)
    callback = getattr(lightning.pytorch.callbacks, bar)()
    trainer = lightning.Trainer(max_epochs=4, callbacks=[callback], enable_checkpointing=False)
    trainer.fit(Model(), loader, loader)
    return {"val_loss": truth}


def lightning_rich():
    return lightning("RichProgressBar")


def writers():
    import numpy
    import tensorboardX
    from torch.utils import tensorboard

    values = [0.5, 0.25, float("nan"), 0.1]
    for name, module in (("torch", tensorboard), ("x", tensorboardX)):
        with module.SummaryWriter("logs", filename_suffix=name) as writer:
            for step, value in enumerate(values):
                writer.add_scalar(f"{name}/loss", value, step)
                writer.add_text("note", "loss=9", step)
                writer.add_histogram("weights", numpy.arange(3), step, bins=2)
    with tensorboard.SummaryWriter("logs") as writer:
        for step, value in enumerate(values):
            writer.add_scalar("double", value, step, new_style=True, double_precision=True)
    return {"torch/loss": values, "x/loss": values, "double": values}


def record(name):
    master, terminal = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
    mode = termios.tcgetattr(terminal)
    mode[1] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, mode)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-uWignore", os.path.abspath(__file__), "--run", name]
        env = {**os.environ, "TERM": "xterm-256color"}
        subprocess.Popen(command, cwd=folder, env=env, stdout=terminal, stderr=terminal)
        os.close(terminal)
        output = b""
        try:
            while True:
                output += os.read(master, 1 << 16)
        except OSError:
            (SAMPLES / f"{name}.out").write_bytes(output)
        for number, file in enumerate(sorted(Path(folder).rglob("*tfevents*"))):
            target = SAMPLES / name / file.parent.relative_to(folder) / f"{number}.tfevents"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes())


if __name__ == "__main__":
    if sys.argv[1] == "--run":
        (SAMPLES / f"{sys.argv[2]}.json").write_text(json.dumps(globals()[sys.argv[2]]()))
    else:
        for name in sys.argv[1:]:
            record(name)
