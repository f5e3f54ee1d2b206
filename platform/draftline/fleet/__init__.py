"""The models on offer, and the pools of workers that serve them."""
