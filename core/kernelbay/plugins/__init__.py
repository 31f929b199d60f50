"""Who can do it: finding plugins and registering what they offer."""
