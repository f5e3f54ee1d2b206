"""What is read from the ledger: statements, the site's balance sheet and the audit."""
