"""API Priority and Fairness: seat arithmetic, and guardrails against harmful changes."""
