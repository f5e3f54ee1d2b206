"""Matrix products and memory for each device. Our own CPU kernels, in C, are built on first use."""
