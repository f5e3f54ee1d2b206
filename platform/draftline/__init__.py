"""The control plane: accounts, the fleet, usage, the gateway and the command line."""
