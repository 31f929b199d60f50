"""Building blocks of launches: each function here adds native steps for one kind of work."""
