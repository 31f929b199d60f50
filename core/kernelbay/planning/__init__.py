"""From a traced graph to a plan, and running that plan."""
