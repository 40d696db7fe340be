"""Tell people of a change through a webhook."""
