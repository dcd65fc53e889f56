"""The background work: recording, evaluating, runs, alerts and retention."""
