"""The model, data and inner optimizer that every implementation under comparison trains."""

from collections import OrderedDict

import torch
from torch import nn

BATCH = 4


def toy(*widths):
    """Its layers are registered in an order that is not that of their names."""
    torch.manual_seed(0)
    layers = OrderedDict()
    for name, width, next_width in zip(("stem", "body", "head"), widths, widths[1:], strict=False):
        layers[name] = nn.Linear(width, next_width, bias=False)
        layers[f"after_{name}"] = nn.Tanh()
    model = nn.Sequential(layers)
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


def loss(model, region, rank, step):
    """Each region has a task of its own, so that it matters how they are weighed."""
    random = torch.Generator().manual_seed(1000 * step + 10 * region + rank)
    x = torch.randn(BATCH, model.stem.in_features, generator=random)
    y = model(x)
    return (y - (x[:, : y.shape[1]] + region).sin()).square().mean()


def flat(tensors):
    """A state dict's values, end to end in the order of their names."""
    return torch.cat([tensors[name].detach().flatten() for name in sorted(tensors)])
