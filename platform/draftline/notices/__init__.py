"""Mail to organisations about their money."""
