"""The model's settings and a call's arguments, and both resolved for one call."""
