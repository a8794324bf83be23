"""HTML reports, with their charts and figures."""
