"""Promo campaigns and their codes: making them, redeeming them, and spotting one person behind many."""
