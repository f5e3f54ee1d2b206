"""The website: pages for visitors and members, the staff's console, and Django's admin."""
