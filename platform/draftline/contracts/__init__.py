"""An organisation's contract: its own prices, and its credit line. The catalogue and the journal apply them."""
