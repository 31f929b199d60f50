"""Streams: running a model again and again, with the state that each run hands to the next kept between."""
