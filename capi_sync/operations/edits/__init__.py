"""A fleet's Cluster API objects as they would be once some files are applied."""
