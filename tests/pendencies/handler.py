"""A user's error handler, which behaves as the error code tells it to."""

import json
import threading

from retoma_pendency.errors import EnrolmentError, Handling


def handle(error: EnrolmentError) -> Handling | None:
    if error.code == "hang":
        threading.Event().wait()
    if error.code == "raise":
        raise SystemExit(error.message)
    if error.code == "nonsense":
        return {"data": object()}
    if error.code == "deep":
        return Handling(data=json.loads("[" * 220 + "]" * 220))
    if error.code == "huge":
        return Handling(data=10**5000)
    if error.code == "lens_dirty":
        return Handling(
            verdict="permanent", instructions=f"Clean {error.device}.", data={"said": error.message}
        )
    return None
