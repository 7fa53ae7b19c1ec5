"""The single-use code with which a newly started browser obtains the session token.

On Linux, every user can read a process's arguments, so the browser's command line must not contain the token. A
redirect file does not work either: a sandboxed (snap or Flatpak) browser cannot read the temporary directory.
"""

import os
import secrets
import socket
import sys
from pathlib import Path
from threading import Lock

LOOPBACK_ADDRESS = "127.0.0.1"
LOCAL_ADDRESS_FIELD, REMOTE_ADDRESS_FIELD, UID_FIELD = 1, 2, 7
"""Column indices in /proc/net/tcp, whose addresses have the form "HOST:PORT" in hexadecimal."""
LOOPBACK_HEX = f"{int.from_bytes(socket.inet_aton(LOOPBACK_ADDRESS), sys.byteorder):08X}"


class LaunchCode:
    def __init__(self) -> None:
        self.value = secrets.token_urlsafe(24)
        self._used_flag = Lock()

    def redeem(self, code: str, client_host: str, client_port: int, server_port: int) -> bool:
        """Return True for the first request that has the right `code` and comes from this user's own process."""
        return (
            secrets.compare_digest(code.encode(), self.value.encode())
            and client_host == LOOPBACK_ADDRESS
            and _is_same_user(client_port, server_port)
            and self._used_flag.acquire(blocking=False)
        )


def _is_same_user(client_port: int, server_port: int) -> bool:
    """Return whether this process's user owns the client end of a loopback connection.

    Always True except on Linux: on macOS and Windows, `webbrowser` does not expose the URL to other users.
    """
    if sys.platform != "linux":
        return True
    sockets = (line.split() for path in Path("/proc/net").glob("tcp*") for line in path.read_text().splitlines()[1:])
    owner_uids = {
        int(fields[UID_FIELD])
        for fields in sockets
        if fields[LOCAL_ADDRESS_FIELD].endswith(f"{LOOPBACK_HEX}:{client_port:04X}")
        and fields[REMOTE_ADDRESS_FIELD].endswith(f"{LOOPBACK_HEX}:{server_port:04X}")
    }
    return owner_uids == {os.getuid()}
