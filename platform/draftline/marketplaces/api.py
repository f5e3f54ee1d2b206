"""The routes that marketplaces call."""
