"""The epoch loop, schedules, update rules, automatic adjustment and checkpoints."""
