"""How a rule fails."""


class RuleError(Exception):
    """A rule, or an expression or template in it, cannot be evaluated."""
