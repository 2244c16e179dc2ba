"""The training keys of a cfg's `[net]`: batch sizes, the optimizer's settings and the learning rate's schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from darkcl.formats.options import Options

_POLICIES = ("constant", "step", "steps", "exp", "poly", "random", "sigmoid", "sgdr")


@dataclass(frozen=True)
class Adam:
    beta1: float
    beta2: float
    epsilon: float


class Hyperparameters:
    # No cfg key sets these two. `darkcl train` does.
    dense_loss = False  # See DenseLoss.
    decoupled_decay = 0.0  # AdamW's: each update shrinks the weights by this times the learning rate.

    def __init__(self, net: Options, seed: int = 0) -> None:
        self._net, self._seed = net, seed
        self.subdivisions = net.integer("subdivisions", 1)
        self.mini_batch = max(1, net.integer("batch", 1) // self.subdivisions)  # The pictures that run at once.
        self.batch = self.mini_batch * self.subdivisions
        if self.batch == 1:
            raise net.error(
                "batch=1 is for running a model; to train it, set batch=64 and subdivisions=4, say", "batch"
            )
        if self.batch != net.integer("batch", 1):
            net.warn(
                f"subdivisions={self.subdivisions} does not divide batch=, so a batch has {self.batch} pictures",
                "batch",
            )
        self.iterations, self.burn_in = net.integer("max_batches"), net.integer("burn_in", 0, least=0)
        self._base_rate, self._power = self._within("learning_rate", 0.001, math.inf), self._within("power", 4, 100)
        self.momentum, self.decay = self._within("momentum", 0.9, 1), self._within("decay", 0.0001, math.inf)
        self.ema_alpha = self._within("ema_alpha", 0, 1)
        self.adam = None
        if net.flag("adam"):
            self.adam = Adam(
                self._within("B1", 0.9, 1), self._within("B2", 0.999, 1), max(self._within("eps", 1e-6, 1), 1e-20)
            )
        if "steps" in net and not net.text("policy", ""):
            net.warn("steps= does nothing without policy=steps", "steps")
        self._schedule = self._policy(net.choice("policy", "constant", _POLICIES))

    def learning_rate(self, iteration: int) -> float:
        """For the update that ends this iteration. Iterations count from 1."""
        if iteration < self.burn_in:
            return self._base_rate * math.pow(iteration / self.burn_in, self._power)
        with np.errstate(over="ignore"):
            return self._base_rate * float(self._schedule(iteration))

    def _within(self, key: str, default: float, beyond: float) -> float:
        if not 0 <= (value := self._net.number(key, default)) < beyond:
            limit = f" and less than {beyond:g}" if beyond < math.inf else ""
            raise self._net.error(f"{key}={value:g} must be at least 0{limit}", key)
        return value

    def _policy(self, name: str) -> Callable[[int], float]:
        """The factor on `learning_rate=`, as a function of the iteration."""
        net = self._net
        step, scale, gamma = net.integer("step", 1), net.number("scale", 1), net.number("gamma", 1)
        if name == "steps":
            steps, scales = net.integers("steps"), net.numbers("scales")
            if len(scales) < len(steps):
                raise net.error(f"steps= has {len(steps)} numbers, but scales= has {len(scales)}", "scales")
            # Darknet stops at the first step that is still to come.
            return lambda i: math.prod(scales[: next((n for n, at in enumerate(steps) if at > i), len(steps))])
        policies: dict[str, Callable[[int], float]] = {
            "constant": lambda i: 1,
            "step": lambda i: np.power(scale, i // step),
            "exp": lambda i: np.power(gamma, i),
            "poly": lambda i: math.pow(max(0, 1 - i / self.iterations), self._power),
            "random": lambda i: math.pow(np.random.default_rng([self._seed, i]).random(), self._power),
            "sigmoid": lambda i: 1 / (1 + np.exp(gamma * (i - step))),
            "sgdr": self._cosine_with_restarts,
        }
        policies[name](1)  # Any fault in its keys shows now.
        return policies[name]

    def _cosine_with_restarts(self, iteration: int) -> float:
        cycle, growth = self._net.integer("sgdr_cycle", self.iterations), self._net.integer("sgdr_mult", 2)
        iteration = (iteration - 1) % cycle + 1 if growth == 1 else iteration
        while iteration > cycle:
            iteration, cycle = iteration - cycle, cycle * growth
        least = self._net.number("learning_rate_min", 1e-5) / (self._base_rate or 1)
        return least + (1 - least) * (1 + math.cos(iteration * math.pi / cycle)) / 2
