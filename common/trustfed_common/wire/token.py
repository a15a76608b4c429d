"""Join tokens as text."""

import base64
import zlib

from google.protobuf.message import DecodeError

from trustfed_common.errors import TrustFedError
from trustfed_common.wire import federation_pb2 as pb

PREFIX = "tf1."
MAX_LENGTH = 32_768


def format_token(token: pb.JoinToken) -> str:
    body = token.SerializeToString()
    return PREFIX + base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(4)).decode().rstrip("=")


def parse_token(text: str) -> pb.JoinToken:
    """Line breaks and spaces, which mail and chat programs add, are ignored."""
    compact = "".join(text.split())
    if not compact.startswith(PREFIX) or len(compact) > MAX_LENGTH:
        raise TrustFedError(
            f"That is not a join token. One starts with {PREFIX!r} and comes from `trustfed invite`."
        )
    try:
        data = base64.urlsafe_b64decode(compact.removeprefix(PREFIX) + "==")
        token = pb.JoinToken.FromString(data[:-4])
        if (
            zlib.crc32(data[:-4]).to_bytes(4) == data[-4:]
            and token.secret
            and token.authority
            and token.tls_name
        ):
            return token
    except ValueError, DecodeError:
        pass
    raise TrustFedError("The join token is cut short or damaged. Copy all of it again.")
