"""How a rule fails."""


class RuleError(Exception):
    """A rule, or an expression or template in it, cannot be evaluated."""


class OutOfSteps(Exception):
    """A rule has used up its steps. It is no RuleError, since no miss may outweigh it."""
