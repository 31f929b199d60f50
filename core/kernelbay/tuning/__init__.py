"""Tuning: checking and timing every candidate for a call, and storing which is fastest here.

A variant is one kernel with one choice of settings. `tuner` lists a call's variants, `comparison` ranks
them with the clocks in `timing`, and `models` does that for each step of a model.
"""
