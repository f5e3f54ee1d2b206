"""The neural networks: the target, the drafter and what they share."""
