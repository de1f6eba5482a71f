"""The controller framework. It knows nothing of labels or policies."""
