"""Invoices as people meet them: the monthly job, mail and reminders, and what staff can do about one."""
