"""What a model can tell about itself: its steps, their times, and whether they are right."""
