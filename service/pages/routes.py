"""The routers of the web pages."""

from gemmtune.service.pages import exports, jobs, overview, results

ROUTERS = (overview.router, results.router, jobs.reading, jobs.submitting, exports.router)
