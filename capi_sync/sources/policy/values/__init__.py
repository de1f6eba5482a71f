"""Label values from providers' objects and from tables, for policies to read."""
