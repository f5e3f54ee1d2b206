"""The supervisor, which runs an engine's server on this machine as one of a pool's workers."""
