"""Source 5: keys from NodeFeatures and NodeFeatureRules."""
