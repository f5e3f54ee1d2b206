"""The operator's settings for the site: name, logo, terms, incidents, and whether it takes sign-ups."""
