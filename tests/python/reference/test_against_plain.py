"""Real fp32 runs, against a separate version of the algorithm."""

from dataclasses import replace

import pytest
import torch

import farsync
from ranks import run_alone, run_ranks

from . import plain
from .plain import Recipe
from .toy import BATCH, flat, loss, toy

TOLERANCE = 1e-4

STREAMING = Recipe(H=6, P=3, tau=1, alpha=0.5, ranks=(2, 1), steps=(25, 25))
RECIPES = {
    "streaming": STREAMING,
    "every step": Recipe(1, 1, 0, 0, (1, 2), (12, 12)),
    "the first DiLoCo": Recipe(5, 1, 0, 0, (1, 3), (20, 20), mu=0.9),
    "a round after every step": Recipe(4, 4, 2, 0.25, (2, 1), (18, 18)),
    "P does not divide H": Recipe(7, 3, 2, 0.5, (1, 2), (30, 30)),
    "P rounds open at once": Recipe(8, 4, 7, 0.5, (3, 2), (27, 27)),
    "an overlap, with nothing kept": Recipe(6, 2, 3, 0, (1, 2), (22, 22)),
    "everything kept": Recipe(6, 6, 1, 1, (2, 1), (15, 15), eta=0.4, mu=0),
    "three regions": Recipe(9, 2, 4, 0.75, (1, 3, 2), (29, 29, 29)),
    "one block a fragment": Recipe(13, 12, 5, 0.5, (2, 1), (31, 31)),
    "an end before the first round": Recipe(30, 3, 3, 0.5, (2, 1), (7, 7)),
    "regions that stop at different steps": Recipe(6, 3, 3, 0.5, (1, 2, 1), (26, 9, 17)),
}


def real_run(recipe, directory, weighed=True):
    """Returns what `plain.train` does."""

    def train():
        model, optimizer = toy(*plain.WIDTHS)
        samples = BATCH * farsync.place().rank_count if weighed else None
        sync = farsync.attach(model, optimizer, samples_per_step=samples)
        while sync.step < recipe.steps[sync.region_index]:
            loss(model, sync.region_index, sync.rank, sync.step + 1).backward()
            optimizer.step()
            optimizer.zero_grad()
        last_weights = flat(model.state_dict())
        sync.finish()
        return last_weights, flat(model.state_dict())

    settings = f"""
        outer = {{ lr = {recipe.eta}, momentum = {recipe.mu} }}
        [sync]
        every = {recipe.H}
        fragments = {recipe.P}
        overlap = {recipe.tau}
        mix = {recipe.alpha}
        codec = "fp32"
    """
    run = run_ranks(train, directory, recipe.ranks, settings)
    anchor = flat(farsync.load_anchor(run.directory))
    assert all(torch.equal(final, anchor) for _, final in run.everyone)
    return torch.stack([*(region[-1][0] for region in run.results), anchor])


def differences(real, recipe):
    """The largest in each region's last weights, and then in the anchor."""
    return (real - run_alone(lambda: plain.train(recipe))).abs().amax(dim=1)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_every_weight_matches(recipe, tmp_path, record_property):
    difference = differences(real_run(recipe, tmp_path), recipe).max().item()
    record_property("difference", difference)
    assert difference < TOLERANCE


def test_the_comparison_fails_if_any_setting_is_a_little_off(tmp_path):
    real = real_run(STREAMING, tmp_path)
    changes = {"H": 7, "P": 2, "tau": 2, "alpha": 0.45, "eta": 0.68, "mu": 0.68, "steps": (25, 24)}
    for name, value in changes.items():
        anchor = differences(real, replace(STREAMING, **{name: value}))[-1]
        assert anchor > 10 * TOLERANCE, name


def test_the_comparison_fails_if_unequal_regions_count_equally(tmp_path):
    assert differences(real_run(STREAMING, tmp_path, weighed=False), STREAMING)[-1] > 10 * TOLERANCE
