"""Reading each cluster's NodeFeatures and rules, for the manager and the commands."""
