"""Buying credit through Stripe. `sync.match` is the only way that a payment reaches the ledger."""
