"""Running a model: finding the plan for each stage's inputs, binding it to memory, and replaying it."""
