"""A model's config, and where its files are."""
