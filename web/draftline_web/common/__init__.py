"""What the members' pages and the console share."""
