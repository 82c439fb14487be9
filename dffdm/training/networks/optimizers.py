"""Muon for the convolutions that mix channels, and AdamW for the rest."""

from collections import defaultdict

import torch
from torch import Tensor

from dffdm.training.networks.module import GraphModule


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal (Jordan et al.). PyTorch's own takes only matrices, one at a time."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        super().__init__([{"params": parameters}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,), by_shape = self.param_groups, defaultdict(list)
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.05)
            by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, 0.95).flatten(1)))
        for pairs in by_shape.values():
            updates = _orthogonalize(torch.stack([update for _, update in pairs]))
            rate = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5  # steps as large as AdamW's
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=rate)


def _orthogonalize(x: Tensor) -> Tensor:
    """Push the singular values of each matrix toward one, by Newton-Schulz iteration."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def create_optimizers(network: GraphModule, weight_decay: float) -> list[torch.optim.Optimizer]:
    matrices: list[Tensor] = []
    filters: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in network.convolutions.named_parameters():
        if parameter.requires_grad:
            mixes_channels = (
                parameter.dim() == 4 and parameter.shape[1] > 1 and int(name.partition(".")[0]) not in network.heads
            )
            (matrices if mixes_channels else filters if parameter.dim() == 4 else others).append(parameter)
    groups = [{"params": filters, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0}]
    return [Muon(matrices, weight_decay), torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)]
