"""Members and invitations, users' access, exporting and closing an organisation."""
