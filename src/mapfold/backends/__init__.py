"""Execution backends. A backend launches and kills attempts and reports their events; it never reads records."""
