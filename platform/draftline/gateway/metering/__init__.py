"""The money side of a call: sizing its hold, keeping the hold ahead of its output, and settling it."""
