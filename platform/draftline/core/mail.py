import smtplib


def is_refused_address(error: Exception) -> bool:
    """Whether sending failed for good, and because of the address: trying again would not help."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code >= 500 for code, _ in error.recipients.values())
    return not isinstance(error, OSError)  # the address cannot be written in a header
