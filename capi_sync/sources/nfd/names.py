"""What the ledger and the commands call the parts of the feature source."""

NODE_FEATURE = "NodeFeature"
RULE = "NodeFeatureRule"
NFD_MASTER = "nfd-master"
"""Its field manager, and the source of the keys taken over from it that nothing wants."""
PREFIXES = (NODE_FEATURE, RULE, NFD_MASTER)


def is_feature(source: str) -> bool:
    return source.partition("/")[0] in PREFIXES


def rule_object(source: str) -> str | None:
    """Return OBJECT of a rule's name as a source, which is `NodeFeatureRule/OBJECT/RULE`."""
    kind, _, rest = source.partition("/")
    return rest.partition("/")[0] if kind == RULE else None
