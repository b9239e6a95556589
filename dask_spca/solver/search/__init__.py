"""The search for the most adjusted variance, on an operator that is held in memory."""
