"""Trains a small neural network to tell two half-moons apart, and writes model.json.

moons.csv is synthetic: points on two half-circles, with Gaussian noise.
"""

from __future__ import annotations

import csv
import json
import math
import os
import random
from dataclasses import asdict, dataclass

HIDDEN: int = 8


@dataclass
class Sample:
    inputs: list[float]
    label: int


@dataclass
class Model:
    hidden: list[list[float]]
    output: list[float]

    def forward(self, inputs: list[float]) -> tuple[list[float], float]:
        activations = [math.tanh(dot(weights, inputs)) for weights in self.hidden] + [1.0]
        return activations, 1 / (1 + math.exp(-dot(self.output, activations)))

    def learn(self, sample: Sample, rate: float) -> None:
        activations, guess = self.forward(sample.inputs)
        step = rate * (guess - sample.label)
        for weights, outward, activation in zip(self.hidden, self.output, activations):
            for i, value in enumerate(sample.inputs):
                weights[i] -= step * outward * (1 - activation**2) * value
        self.output = [w - step * a for w, a in zip(self.output, activations)]

    def accuracy(self, samples: list[Sample]) -> float:
        return sum(round(self.forward(s.inputs)[1]) == s.label for s in samples) / len(samples)


def dot(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b))


def main() -> None:
    with open("moons.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    samples = [Sample([float(row["x"]), float(row["y"]), 1.0], int(row["label"])) for row in rows]
    train, held_out = samples[:240], samples[240:]

    rng = random.Random(0)
    model = Model(
        hidden=[[rng.gauss(0, 1) for _ in range(3)] for _ in range(HIDDEN)],
        output=[rng.gauss(0, 0.1) for _ in range(HIDDEN + 1)],
    )
    for epoch in range(1, 51):
        rng.shuffle(train)
        for sample in train:
            model.learn(sample, float(os.environ.get("LR", "0.05")))
        if epoch % 10 == 0:
            print(f"epoch {epoch}: held-out accuracy {model.accuracy(held_out):.1%}")

    with open("model.json", "w") as file:
        json.dump(asdict(model), file, indent=1)


if __name__ == "__main__":
    main()
