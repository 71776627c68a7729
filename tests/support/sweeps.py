"""What the tests of `sweep` and of its report share."""

import csv

from programs import BUILD

TOY_TRAINER = BUILD / "tests" / "bin" / "toy_trainer"
MODEL = 'model.parameters = "100M"\nmodel.step_time = "0.2s"\nwan.rtt = "50ms"'


def grid(*axes):
    return [word for axis in axes for word in ("--grid", axis)]


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))
