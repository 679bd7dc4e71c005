"""`diagnose`: which visible variables move a frozen policy's choice, beside the true causes."""
