"""Small models, data and loops for the tests of the PyTorch binding."""

import torch
from safetensors.torch import load_file
from torch import nn

import farsync
import farsync._attach  # Here, so that no forked rank has to import it.
from programs import farsync as command

OFTEN = 'sync = { every = 4, fragments = 2, overlap = 1, codec = "fp32" }'

# With one region, these settings make a run the same as plain training.
PLAIN = """
sync = { every = 2, fragments = 2, overlap = 0, codec = "fp32" }
outer = { lr = 1, momentum = 0 }
"""


def mlp(seed=0, width=10):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, width), nn.Tanh(), nn.Linear(width, 2))


def sgd(model, lr=0.1):
    return torch.optim.SGD(model.parameters(), lr=lr)


def batch(*keys, rows=12):
    return torch.randn(rows, 6, generator=torch.Generator().manual_seed(hash(keys) % 2**32))


def loss_of(model, inputs):
    return (model(inputs).float() - inputs[:, :2].float().sin()).square().mean()


def own_batch(place, step):
    """This rank's rows of its region's batch, which is the same for any number of ranks."""
    return batch(place.region_index, step).chunk(place.rank_count)[place.rank]


def train(model, optimizer, sync, until, after_step=lambda: None):
    while sync.step < until:
        loss_of(model, own_batch(sync, sync.step)).backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step()


def attached(model=None, **options):
    model = mlp() if model is None else model
    optimizer = sgd(model)
    return model, optimizer, farsync.attach(model, optimizer, **options)


def weights(model):
    """A copy of the whole state_dict(). Collective, if the model is sharded."""
    return {
        name: (value.full_tensor() if hasattr(value, "full_tensor") else value).clone()
        for name, value in model.state_dict().items()
    }


def exported(run, *options):
    path = run.directory.parent / "export.safetensors"
    command("export", run.directory, path, *options)
    return {name: value.clone() for name, value in load_file(path).items()}


def assert_same(first, *others):
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def assert_close(first, *others):
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=2e-6)


def assert_raised(result, *phrases, kind="Error"):
    assert result.type == kind, result.traceback
    for phrase in phrases:
        assert phrase in result.message
