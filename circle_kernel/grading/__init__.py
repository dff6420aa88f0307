"""Labels: pure functions of a trial's stored facts."""
