"""A venue's history, and the report that is made from it."""
