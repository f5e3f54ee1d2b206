"""Qualifying a pool before a launch. One of its workers is asked directly, as the gateway would ask it."""
