"""Single sign-on: an organisation's own OpenID Connect provider, for a mail domain that it has proved."""
