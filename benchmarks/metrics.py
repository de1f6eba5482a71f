"""Reading Prometheus text."""

from prometheus_client.parser import text_string_to_metric_families


def total(metrics: str, name: str, **labels: str) -> int:
    """Return the sum of the counts that have this name and these labels."""
    lines = "".join(line for line in metrics.splitlines(True) if line.startswith(name))
    return sum(
        round(sample.value)
        for family in text_string_to_metric_families(lines)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
