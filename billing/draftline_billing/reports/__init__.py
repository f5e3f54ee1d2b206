"""What is read from the ledger: the site's balance sheet and the audit."""
