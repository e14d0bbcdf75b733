"""The check before every use of a dataset, and advice on a well-formed one."""
