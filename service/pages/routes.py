"""The routers of the web pages."""

from gemmtune.service.pages import jobs, overview, results

ROUTERS = (overview.router, results.router, jobs.reading, jobs.submitting)
