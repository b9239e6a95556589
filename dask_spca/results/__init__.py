"""The result Dataset and what is done with it: scores, tables and pictures."""
