"""The job table: the only state that listeners, workers and senders share."""
