"""Ganak, an optional model counter, for models made of constraints. Its count is a value of ln Z and no bound."""
