"""Every way that money moves in a wallet, each through the journal: grants, holds, budgets and refunds."""
