"""API Priority and Fairness: its kinds, its seats, its guardrails and its webhook."""
