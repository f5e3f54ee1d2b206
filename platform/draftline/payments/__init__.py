"""Payments for organisations: where Stripe sends people back to, who is told, and who did what."""
