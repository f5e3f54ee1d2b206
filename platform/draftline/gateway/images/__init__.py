"""Images in prompts: fetching them, checking them, and placing them where chat templates take them."""
