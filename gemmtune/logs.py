"""Structured logs for the long-running commands: one JSON object a line on stderr."""

import logging

from pythonjsonlogger.json import JsonFormatter


def configure_logging(level: str = "info") -> None:
    """Send every logger's records there; what is passed as `extra=` becomes fields."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            reserved_attrs=[*vars(logging.makeLogRecord({})), "color_message"],
            timestamp=True,
        )
    )
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for chatty in ("alembic", "httpcore", "httpx", "uvicorn.error"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
