"""What every other folder uses: errors, defaults, ports and exact JSON. Nothing here imports torch."""
