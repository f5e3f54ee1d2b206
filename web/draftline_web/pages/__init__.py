"""The pages for visitors and members. Their rules are the platform's and billing's, which they only call."""
