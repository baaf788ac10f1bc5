"""What the models output over time: its measures, control limits and time series."""
