"""Measuring the engine's speed and a drafter's quality."""
