"""Train a small neural network to tell three interleaved spirals apart. It needs only numpy.

Nothing here knows of orchestrator: the sweep reads `val_loss` from the printed lines.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Labels = NDArray[np.int64]

CLASSES = 3
BATCH = 64


def spirals(count: int, seed: int) -> tuple[Array, Labels]:
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=count)
    radius = random.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + random.normal(0, 0.35, count)
    return 2 * np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


class Network:
    """It has two hidden layers, and learns by gradient descent with momentum."""

    def __init__(self, width: int, random: np.random.Generator) -> None:
        shapes = [(2, width), (width, width), (width, CLASSES)]
        self.weights = [random.normal(0, (2 / rows) ** 0.5, (rows, cols)) for rows, cols in shapes]
        self.biases = [np.zeros(cols) for _, cols in shapes]
        self.velocities = [np.zeros_like(each) for each in self.weights + self.biases]

    def forward(self, points: Array) -> tuple[list[Array], Array]:
        """Return each layer's input, and the log of each class's probability."""
        inputs = [points]
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            inputs.append(np.maximum(0, inputs[-1] @ weight + bias))
        scores = inputs[-1] @ self.weights[-1] + self.biases[-1]
        scores -= scores.max(axis=1, keepdims=True)
        return inputs, scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))

    def step(self, points: Array, labels: Labels, lr: float, momentum: float, decay: float) -> None:
        inputs, log_probabilities = self.forward(points)
        error = (np.exp(log_probabilities) - np.eye(CLASSES)[labels]) / len(labels)
        weight_gradients: list[Array] = []
        bias_gradients: list[Array] = []
        for weight, layer_input in zip(self.weights[::-1], inputs[::-1], strict=True):
            weight_gradients.insert(0, layer_input.T @ error + decay * weight)
            bias_gradients.insert(0, error.sum(axis=0))
            error = (error @ weight.T) * (layer_input > 0)
        parameters = self.weights + self.biases
        gradients = weight_gradients + bias_gradients
        for values, velocity, gradient in zip(parameters, self.velocities, gradients, strict=True):
            velocity *= momentum
            velocity -= lr * gradient
            values += velocity


def train(
    lr: float, momentum: float, decay: float, width: int, epochs: int
) -> Iterator[tuple[float, float]]:
    """Yield the loss and accuracy on held-out points after each epoch."""
    random = np.random.default_rng(0)
    points, labels = spirals(1024, seed=1)
    held_out, held_out_labels = spirals(1024, seed=2)
    network = Network(width, random)
    for _ in range(epochs):
        for batch in random.permutation(len(labels)).reshape(-1, BATCH):
            network.step(points[batch], labels[batch], lr, momentum, decay)
        _, log_probabilities = network.forward(held_out)
        loss = -log_probabilities[np.arange(len(held_out)), held_out_labels].mean()
        yield float(loss), float((log_probabilities.argmax(axis=1) == held_out_labels).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.03)
    parser.add_argument("--momentum", type=float, default=0.9)
    parser.add_argument("--decay", type=float, default=1e-5)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=27)
    parser.add_argument("--pause", type=float, default=0, help="seconds to add to each epoch")
    args = parser.parse_args()
    results = train(args.lr, args.momentum, args.decay, args.width, args.epochs)
    for epoch, (loss, accuracy) in enumerate(results, start=1):
        print(f"epoch {epoch}  val_loss={loss:.4f}  accuracy={accuracy:.3f}")
        time.sleep(args.pause)


if __name__ == "__main__":
    main()
