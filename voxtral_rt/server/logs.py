"""The log of `serve`: one JSON object a line, on standard error."""

import logging
import os
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from voxtral_rt.server.speech_reply import BrokenReplyError


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pid": os.getpid(),
        }
        if event := getattr(record, "event", None):
            line |= {"event": event, **getattr(record, "fields", {})}
        else:  # asyncio puts the arguments of a failed callback on further lines
            line |= {"event": "message", "logger": record.name, "message": record.getMessage().partition("\n")[0]}
            if record.name == "asyncio":
                line["message"] = line["message"].partition("(")[0]
        if record.exc_info and (error := record.exc_info[1]):  # not its message, which may quote a caller
            frames = traceback.extract_tb(error.__traceback__)
            line |= {"exception": type(error).__name__, "stack": [f"{at.filename}:{at.lineno}" for at in frames]}
        return msgspec.json.encode(line).decode()


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    handler.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], BrokenReplyError)))
    # Libraries stay at warnings whatever the level: below that they log URLs, headers and frames.
    logging.basicConfig(level=max(logging.WARNING, logging.getLevelName(level.upper())), handlers=[handler], force=True)
    logging.getLogger("voxtral_rt").setLevel(level.upper())
