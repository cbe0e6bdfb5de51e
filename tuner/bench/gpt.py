"""A GPT-2 with random weights, written once for any function that has `F.linear`'s meaning."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]
DEVIATION = 0.02  # of GPT-2's initial weights


@dataclass(frozen=True)
class Sizes:
    """The defaults are GPT-2 small's."""

    layers: int = 12
    width: int = 768
    heads: int = 12
    vocabulary: int = 50257
    context: int = 1024

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """A layer's weights, as (outputs, inputs). Each has a bias."""
        width = self.width
        return {"qkv": (3 * width, width), "mix": (width, width), "up": (4 * width, width), "down": (width, 4 * width)}


@dataclass(frozen=True)
class Gpt:
    """`replace(model, linear=...)` is the same model on another function. Tokens are (sequences, positions)."""

    sizes: Sizes
    weights: dict[str, Tensor]
    linear: Linear = functional.linear

    @classmethod
    def random(cls, sizes: Sizes, dtype: torch.dtype, generator: torch.Generator) -> "Gpt":
        def normal(*shape: int, mean: float = 0) -> Tensor:
            values = mean + DEVIATION * torch.randn(shape, generator=generator, device=generator.device)
            return values.to(dtype).requires_grad_()

        weights = {"tokens": normal(sizes.vocabulary, sizes.width), "positions": normal(sizes.context, sizes.width)}
        norms = ["final"]
        for layer in range(sizes.layers):
            norms += [f"{layer}.attention", f"{layer}.mlp"]
            for name, shape in sizes.projections.items():
                # GPT-2's biases start at zero, which would hide one that is dropped.
                weights |= {f"{layer}.{name}.weight": normal(*shape), f"{layer}.{name}.bias": normal(shape[0])}
        for name in norms:
            weights |= {f"{name}.weight": normal(sizes.width, mean=1), f"{name}.bias": normal(sizes.width)}
        return cls(sizes, weights)

    def in_fp32(self) -> "Gpt":
        """The same values on torch's `linear`, to judge 16-bit runs against."""
        weights = {name: weight.detach().float().requires_grad_() for name, weight in self.weights.items()}
        return replace(self, weights=weights, linear=functional.linear)

    def logits(self, tokens: Tensor) -> Tensor:
        """At every position."""
        return self._head(self._layers(tokens))

    def gradients(self, tokens: Tensor) -> dict[str, Tensor]:
        """A training step's two passes. Each token but the last is to predict the one after it."""
        logits = self.logits(tokens[:, :-1]).flatten(0, 1)
        # The gradients of a mean would underflow in fp16.
        loss = functional.cross_entropy(logits.float(), tokens[:, 1:].flatten(), reduction="sum")
        return dict(zip(self.weights, torch.autograd.grad(loss, list(self.weights.values())), strict=True))

    def new_cache(self, sequences: int) -> Tensor:
        """Room for each layer's keys and values."""
        sizes = self.sizes
        shape = (sizes.layers, 2, sequences, sizes.heads, sizes.context, sizes.width // sizes.heads)
        return self.weights["tokens"].new_zeros(shape)

    @torch.no_grad()
    def prefill(self, tokens: Tensor, cache: Tensor) -> Tensor:
        """Fills the cache from a prompt, and gives the logits of its last position, all that generation needs."""
        return self._head(self._layers(tokens, cache)[:, -1])

    @torch.no_grad()
    def decode(self, tokens: Tensor, cache: Tensor, position: int) -> Tensor:
        """The logits after one more token a sequence, where the cache holds all before `position`."""
        return self._head(self._layers(tokens[:, None], cache, position)[:, -1])

    def _layers(self, tokens: Tensor, cache: Tensor | None = None, start: int = 0) -> Tensor:
        end = start + tokens.shape[1]
        x = functional.embedding(tokens, self.weights["tokens"]) + self.weights["positions"][start:end]
        for layer in range(self.sizes.layers):
            qkv = self._project(f"{layer}.qkv", self._norm(f"{layer}.attention", x))
            qkv = qkv.unflatten(-1, (3, self.sizes.heads, -1)).permute(
                2, 0, 3, 1, 4
            )  # (3, sequence, head, position, d)
            query, key, value = qkv.unbind()
            if cache is not None:
                cache[layer, ..., start:end, :] = qkv[1:]
                key, value = cache[layer, ..., :end, :].unbind()
            # A decoded token is the newest, and sees all.
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=start == 0)
            x = x + self._project(f"{layer}.mix", mixed.transpose(1, 2).flatten(2))
            hidden = self._project(f"{layer}.up", self._norm(f"{layer}.mlp", x))
            x = x + self._project(f"{layer}.down", functional.gelu(hidden, approximate="tanh"))
        return x

    def _head(self, x: Tensor) -> Tensor:
        return self.linear(self._norm("final", x), self.weights["tokens"], None)

    def _project(self, name: str, x: Tensor) -> Tensor:
        return self.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])
