"""The application: command line, settings, proxy, worker, admin API and dashboard."""
