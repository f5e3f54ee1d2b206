"""Checks of a deployment. Each says what it found, and names the remedy if that is a fault."""
