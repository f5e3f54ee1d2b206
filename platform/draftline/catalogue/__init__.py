"""The models on offer: their prices, aliases, access, pins and retirement."""
