"""What the admin API and the command line show: records, stats and scores."""
