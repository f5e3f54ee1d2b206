"""Buying credit and paying invoices. What Stripe has taken reaches the ledger only through a `reconcile`."""
