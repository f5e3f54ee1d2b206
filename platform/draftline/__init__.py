"""The control plane. docs/architecture.md has its layers."""
