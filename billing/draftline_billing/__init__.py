"""Wallets, grants, the ledger, holds, prices and promo codes. Nothing here knows a user or a model."""
