"""The routers of the web pages."""

from gemmtune.service.pages import compare, exports, jobs, overview, prune, results, retune, targets, tokens

ROUTERS = (
    overview.router,
    results.router,
    jobs.reading,
    jobs.submitting,
    retune.router,
    exports.router,
    targets.router,
    compare.router,
    prune.router,
    tokens.router,
)
