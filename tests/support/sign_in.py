"""A backend that signs in the connection in two steps, as NTLM does, and its client."""

from tests.support.wire import request

CHALLENGE = b"HTTP/1.1 401 Who\r\nWWW-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n"


async def signing_in_connections(wire):
    """Answers with the name of the connection's user. To /drop, a user gets a close."""
    claimed = user = None
    while True:
        asked = await wire.read_message()
        if credentials := asked.header("authorization"):
            step, _, name = credentials.split()[-1].partition(":")
            claimed, user = name, name if (step, name) == ("proof", claimed) else None
        if user and b"/drop" in asked.first_line:
            return
        page = f"HTTP/1.1 200 OK\r\nContent-Length: {len(user or '')}\r\n\r\n{user}"
        wire.send(page.encode() if user else CHALLENGE)


async def user_on(wire, target="/", **options):
    """Whom the backend takes the next request for, or None."""
    wire.send(request(target, **options))
    answer = await wire.read_message()
    assert answer.status in (200, 401)
    return answer.body.decode() or None


async def sign_in(wire, name, **options):
    await user_on(wire, headers={"Authorization": f"NTLM hello:{name}"}, **options)
    return await user_on(wire, headers={"Authorization": f"NTLM proof:{name}"}, **options)
