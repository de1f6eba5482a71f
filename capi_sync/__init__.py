"""Keeps Node labels, annotations and taints right across a Cluster API fleet."""
