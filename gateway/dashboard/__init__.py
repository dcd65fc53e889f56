"""The dashboard: static pages that are built only on the admin API."""
