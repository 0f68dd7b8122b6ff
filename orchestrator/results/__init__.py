"""Reading campaigns: status, estimates, tables, archives and reports."""
