"""Seeded combinations of tenants and faults. `make soak` tries many more seeds."""

import os
import random

import pytest

from tests.admission.simulation.plan import draw
from tests.admission.simulation.rules import Simulation

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "40"))


@pytest.mark.filterwarnings("ignore:Calls are waiting for the budget")
@pytest.mark.parametrize("seed", range(SEEDS))
async def test_the_rules_hold(seed, clock):
    random.seed(seed)  # for the jitter of retries
    assert await Simulation(draw(seed)).run() == []
