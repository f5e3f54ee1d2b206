"""Views of usage: search, charts, who spent it, margins and the status page."""
