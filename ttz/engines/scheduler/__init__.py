"""The one place that decides which engine runs next. docs/architecture.md describes the rule."""
