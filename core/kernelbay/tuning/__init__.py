"""Who is fastest here: checking and timing every candidate for a call, and storing what was found."""
