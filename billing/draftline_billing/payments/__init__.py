"""Buying credit through Stripe. `sync.reconcile` is the only way that a payment reaches the ledger."""
