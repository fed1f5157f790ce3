"""Simulated confocal stacks of skin, with their true strata."""

from models.strata.simulator.acquisition import SimulatedStack, simulate_stack
from models.strata.simulator.microscope import Device

__all__ = ["Device", "SimulatedStack", "simulate_stack"]
