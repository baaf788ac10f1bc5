"""The web port: the dashboard, the API, health and metrics."""
