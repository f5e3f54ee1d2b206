"""An organisation's balance: staff's adjustments, its monthly cap, and alerts."""
