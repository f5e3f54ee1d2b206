"""OpenTelemetry traces. A request only notes times, and its spans are built and sent later, in batches."""
