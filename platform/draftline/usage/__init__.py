"""The record of usage: receipts, settling, roll-ups and the audit."""
