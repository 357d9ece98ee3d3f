"""Control iD iDFace, through its Access API."""

import hashlib
import json
import time
from typing import Any

from pydantic import PositiveInt

from retoma_gateway.driver import Driver, Reply, Terminal, TerminalError

_PHOTO_CODES = {2: "no_face", 3: "duplicate_face"} | dict.fromkeys((1, 4, 5, 6, 7, 8, 9, 11, 12), "bad_photo")
# These share a number with others, or have none that is known.
_MESSAGES = {
    "User does not exist": "user_missing",
    "Invalid user_id": "bad_request",
    "Image too short": "bad_photo",
    "Image too long": "bad_photo",
    "Too many face templates": "device_full",
}


def user_id(person: str) -> int:
    """Every gateway finds the same number with no table. 52 bits stay exact in any JSON reader."""
    return int(hashlib.sha256(person.encode()).hexdigest()[:13], 16)


class ControlId(Driver):
    class Settings(Terminal):
        # A face opens nothing unless its user is in a group that has an access rule.
        access_group: PositiveInt = 1

    terminal: Settings
    _session: str | None = None

    async def enroll(self, person: str, name: str, kind: str, template: bytes) -> None:
        number = user_id(person)
        # Older firmware has no call that creates or modifies.
        user = {"id": number, "registration": person, "name": name}
        if existing := await self._create("users", user, unless={"id": number}):
            _check_owner(existing, person)
            if existing["name"] != name:
                await self._on_objects("modify", "users", {"id": number}, values={"name": name})
        membership = {"user_id": number, "group_id": self.terminal.access_group}
        await self._create("user_groups", membership, unless=membership)
        # Without `match`, a face could be there under two people, and outlive the removal of one.
        query = {"user_id": number, "timestamp": int(time.time()), "match": 1}
        reply = await self._call("user_set_image", query, data=template)
        if reply["success"] is not True:
            raise await self._refusal(reply.get("errors") or [{}])

    async def remove(self, person: str, kind: str) -> None:
        number = user_id(person)
        user = await self._user(person)
        # The photo may outlive its user. So it goes first, and the user only once it is seen to be gone.
        if await self._has_photo(number, user):
            await self._call("user_destroy_image", json={"user_id": number})
            if await self._has_photo(number, await self._user(person)):
                raise TerminalError("not_removed", "The terminal still has the photo.")
        if user:
            await self._on_objects("destroy", "users", {"id": number})

    async def holds(self, person: str, kind: str) -> bool:
        return await self._user(person) is not None

    async def _user(self, person: str) -> Any:
        user = await self._find("users", {"id": user_id(person)})
        if user:
            _check_owner(user, person)
        return user

    async def _has_photo(self, number: int, user: Any) -> bool:
        if user:
            return bool(user["image_timestamp"])
        listed = await self._call("user_list_images", {"get_timestamp": 1}, method="GET")
        return any(image["user_id"] == number for image in listed["image_info"])

    async def _create(self, table: str, row: dict[str, Any], unless: dict[str, int]) -> Any:
        """Gives the row that was there already, if any. The error for a repeated id has no known text."""
        try:
            await self._call("create_objects", json={"object": table, "values": [row]})
        except TerminalError as error:
            if error.code != "device_error":
                raise
            if existing := await self._find(table, unless):
                return existing
            raise TerminalError(error.code, f"Cannot add {unless} to {table}: {error.message}") from None
        return None

    async def _find(self, table: str, where: dict[str, int]) -> Any:
        return next(iter((await self._on_objects("load", table, where))[table]), None)

    async def _on_objects(self, verb: str, table: str, where: dict[str, int], **more: Any) -> Any:
        # With no condition, it would be done to everybody.
        assert where
        return await self._call(f"{verb}_objects", json={"object": table, "where": {table: where}, **more})

    async def _refusal(self, errors: list[dict[str, Any]]) -> TerminalError:
        first, message = errors[0], "; ".join(str(error.get("message", "Refused")) for error in errors)
        code = _code_in(message) or _PHOTO_CODES.get(first.get("code", 0), "device_error")
        if (number := first.get("info", {}).get("match_user_id")) is not None:
            other = await self._find("users", {"id": number}) or {}
            message += f": it is that of {other.get('registration') or f'user {number}'}"
        return TerminalError(code, message)

    async def _call(
        self, command: str, query: dict[str, int] | None = None, method: str = "POST", **body: Any
    ) -> Any:
        async def send() -> Reply:
            self._session = self._session or await self._log_in()
            params = {"session": self._session, **(query or {})}
            return await self.request(method, f"/{command}.fcgi", params, **body)

        if (reply := await send()).status == 401:
            self._session = None
            reply = await send()
        return _read(reply)

    async def _log_in(self) -> str:
        account = {"login": self.terminal.username, "password": self.terminal.password.get_secret_value()}
        reply = await self.request("POST", "/login.fcgi", json=account)
        if reply.status == 401:
            raise TerminalError("bad_credentials", "The terminal refuses the user name or the password.")
        return str(_read(reply)["session"])


def _check_owner(user: dict[str, Any], person: str) -> None:
    if user["registration"] != person:
        raise TerminalError("bad_request", f"The terminal's user {user['id']} has another registration.")


def _code_in(message: str) -> str | None:
    return next((code for text, code in _MESSAGES.items() if message.startswith(text)), None)


def _read(reply: Reply) -> Any:
    try:
        content = json.loads(reply.body or b"{}")
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise TerminalError("bad_reply", f"HTTP {reply.status}, and not as a Control iD terminal answers.")
    # A refused photo is told by `success`, whatever the status.
    if "success" not in content and (reply.status != 200 or "error" in content):
        message = str(content.get("error", f"HTTP {reply.status}"))
        raise TerminalError(_code_in(message) or "device_error", message)
    return content
