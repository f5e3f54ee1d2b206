"""Receipts, their roll-ups, and reports from both."""
