"""Promo campaigns, and redeeming their codes."""
