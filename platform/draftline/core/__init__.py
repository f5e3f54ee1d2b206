"""What every concept uses and none owns: errors, JSON, ids, logs, metrics and the environment."""
