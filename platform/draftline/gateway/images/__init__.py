"""Images in prompts: fetching them, and checking them."""
