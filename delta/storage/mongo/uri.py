"""Turns a MongoDB URI into a client, or says what is wrong with it without quoting a password."""

import os
import re
import ssl
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_plus

import pymongo
from pymongo.common import URI_OPTIONS_VALIDATOR_MAP
from pymongo.errors import PyMongoError
from pymongo.uri_parser import parse_uri

from delta.errors import InputError, nearest

Document = dict[str, Any]

# Delta's own option, which says where the arrays of the datastore "files" are.
FOLDER_OPTION = "path"
# These apply unless the URI sets other values. A crash loses acknowledged writes that are not in
# the journal, and a failover loses those that have not reached a majority of the replica set.
DEFAULT_OPTIONS = {
    "w": "majority",
    "journal": True,
    # Delta repeats writes itself. When pymongo 4.18 does, it may send a transaction number to a
    # standalone server that has just restarted, which refuses it.
    "retryWrites": False,
    "serverSelectionTimeoutMS": 10_000,
    "socketTimeoutMS": 120_000,
    # With these, a damaged string or date spoils one field, and not the answer to a whole query.
    "unicode_decode_error_handler": "replace",
    "datetime_conversion": "DATETIME_AUTO",
}
KEY_FILE_OPTION = "tlsCertificateKeyFile"
KEY_PASSWORD_OPTION = "tlsCertificateKeyFilePassword"
TLS_FILE_CONTENTS = {
    "tlsCAFile": "the certificates of the authorities",
    "tlsCRLFile": "a certificate revocation list",
    KEY_FILE_OPTION: f"a certificate and its key, and {KEY_PASSWORD_OPTION} if that is encrypted",
}
# pymongo refuses a URI with any of these. For most bad options it only warns.
URI_ERRORS = (PyMongoError, ValueError, TypeError, KeyError, OverflowError, OSError, UserWarning)


def folder_in(uri: str) -> Path | None:
    """Return the absolute path that a URI gives for the arrays' folder, or None if it has none."""
    _, options = _split(uri)
    folders = [unquote(value) for name, value in options if name.lower() == FOLDER_OPTION]
    if not folders:
        return None
    if len(folders) > 1 or not folders[0] or "\0" in folders[0]:
        raise InputError(
            f"the MongoDB URI's option {FOLDER_OPTION} does not name one folder: write "
            f"{FOLDER_OPTION}=FOLDER once"
        )
    # Path.expanduser would raise an error for an unknown user.
    return Path(os.path.expanduser(folders[0])).absolute()  # noqa: PTH111


def new_client(uri: str) -> pymongo.MongoClient[Document]:
    """Return a client that connects on first use, or raise InputError if the URI is not valid."""
    address, options = _split(uri)
    hosts, _, database = address.partition("://")[2].partition("/")
    # After a bare '/' or '?' in a password, its parts would be taken for a host and for options.
    if "@" in database or ("@" not in hosts and any("@" in name for name, _ in options)):
        raise _invalid_uri_error()
    options = [(name, value) for name, value in options if name.lower() != FOLDER_OPTION]
    given = {name.lower(): unquote_plus(value) for name, value in options}
    _require_tls_files(given)
    defaults: Document = {k: v for k, v in DEFAULT_OPTIONS.items() if k.lower() not in given}
    if given.get("w") == "0":
        raise InputError(
            "the MongoDB URI has w=0, with which no write is known to be stored: remove it"
        )
    query = "&".join(f"{name}={value}" for name, value in options)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for number, (name, value) in enumerate(options, 1):
            _require_valid_option(number, name, value)
        try:
            return pymongo.MongoClient(
                f"{address}?{query}" if query else address, connect=False, **defaults
            )
        except URI_ERRORS:  # pymongo's message may quote the password.
            raise _invalid_uri_error() from None


def _split(uri: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a URI without its options, and the name and the encoded value of each option."""
    address, _, query = uri.partition("?")
    pairs = (option.partition("=") for option in re.split("[&;]", query) if option)
    return address, [(name, value) for name, _, value in pairs]


def _require_valid_option(number: int, name: str, value: str) -> None:
    """Refuse an option that is wrong by itself. Unknown text may be a password, so is not shown."""
    if name.lower() not in URI_OPTIONS_VALIDATOR_MAP:
        meant = nearest(name, [*URI_OPTIONS_VALIDATOR_MAP, *TLS_FILE_CONTENTS, FOLDER_OPTION])
        remedy = f"did you mean {meant!r}?" if meant else "remove it, or percent-encode it"
        raise InputError(f"the MongoDB URI is not valid, as option {number} is unknown: {remedy}")
    if name.lower().startswith("srv"):  # These are valid only with a host that is looked up.
        return
    try:
        parse_uri(f"mongodb://localhost/?{name}={value}")
    except URI_ERRORS:
        raise InputError(
            f"the MongoDB URI is not valid, as {name} has a value that cannot be used here: "
            "correct it, or remove it"
        ) from None


def _require_tls_files(options: dict[str, str]) -> None:
    """Refuse a certificate or key file that TLS cannot load. The options' names are lower-case."""
    for name, content in TLS_FILE_CONTENTS.items():
        path = options.get(name.lower())
        if path is None:
            continue
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if name == KEY_FILE_OPTION:
                # Without any password, OpenSSL would wait for one at the terminal.
                context.load_cert_chain(path, password=options.get(KEY_PASSWORD_OPTION.lower(), ""))
            else:
                context.load_verify_locations(path)
        except (OSError, ValueError) as error:
            is_unreadable = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
            cause = os.strerror(error.args[0]) if is_unreadable else "TLS cannot load it"
            raise InputError(
                f"the MongoDB URI's {name} {path!r} cannot be used ({cause}): give a PEM file "
                f"with {content}"
            ) from None


def _invalid_uri_error() -> InputError:
    return InputError(
        "the MongoDB URI is not valid: write mongodb://USER:PASSWORD@HOST:PORT/DATABASE, with "
        "special characters in the user and password percent-encoded, and check that no options "
        "after '?' are repeated or in conflict"
    )
