"""The forms of a server's address and of node names, and the checks of the keys that go with them.

Names from a config become part of what an MDSplus server evaluates, and an address becomes an
argument of ssh. So only these forms are let through.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

Diagnostic = Literal["kstar_ecei", "diiid_ecei"]

MAX_NAME_LENGTH = 200
DIIID_DEVICES = ("LFS", "HFS")

_ADDRESS = re.compile(
    r"(?:(?P<protocol>tcp6?|sshp?)://)?(?:\w[\w.@-]*@)?\w[\w.-]*(?::(?P<port>\d{1,5}))?", re.ASCII
)
_WORD = r"[A-Za-z0-9_$]+"
_TAG = rf"\\(?:{_WORD}::)?{_WORD}"
_NODE = re.compile(rf"(?:{_TAG}|[.:]?[A-Za-z][A-Za-z0-9_$]*)(?:[.:]{_WORD})*")
_TREE = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
_KSTAR_DEVICE = re.compile(r"[A-Za-z]{1,2}")


class Address(NamedTuple):
    """A server's address as the config has it, and its protocol."""

    url: str
    protocol: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Return the address, or raise ValueError if `url` is none."""
        match = _ADDRESS.fullmatch(url)
        if not match or not 0 < int(match["port"] or 1) < 2**16:
            raise ValueError(
                f"server {url!r} is not an address: write host:8000, or ssh://user@host"
            )
        return cls(url, match["protocol"] or "tcp")

    @property
    def is_ssh(self) -> bool:
        """Whether the server is reached through ssh."""
        return self.protocol.startswith("ssh")


def node_path(name: str) -> str:
    r"""Return a node's name in a form that the server can only take for a path.

    A name without a tag starts at the top of the tree, so "ABORT" becomes "\TOP:ABORT".
    """
    if len(name) > MAX_NAME_LENGTH or not _NODE.fullmatch(name):
        shown = name[:MAX_NAME_LENGTH] if name.isprintable() else ascii(name[:MAX_NAME_LENGTH])
        raise ValueError(
            f"nodes has {shown or 'an empty name'}, which is not a node's name: write a tag or a "
            r"path in single quotes, such as '\MC1T01'. Expressions are not evaluated"
        )
    if name.startswith("\\"):
        return name.upper()
    return ("\\TOP" if name[0] in ".:" else "\\TOP:") + name.upper()


def require_tree(tree: str) -> None:
    """Raise ValueError unless this is the name of a tree."""
    if not _TREE.fullmatch(tree):
        raise ValueError(f"tree {tree!r} is not a tree's name: write one such as KSTAR")


def require_signals(
    diagnostic: Diagnostic | None, device: str | None, tree: str | None, nodes: Sequence[str]
) -> None:
    """Raise ValueError unless the keys name either a diagnostic's device or a tree's nodes."""
    if tree is not None:
        require_tree(tree)
    if diagnostic and nodes:
        raise ValueError("nodes conflicts with diagnostic: choose its channels with channels")
    if diagnostic == "kstar_ecei" and not _KSTAR_DEVICE.fullmatch(device or ""):
        raise ValueError(f"device is {device or 'missing'}: give KSTAR's, such as GT, GR or HT")
    if diagnostic == "diiid_ecei" and (device or "").upper() not in DIIID_DEVICES:
        raise ValueError(f"device is {device or 'missing'}: give DIII-D's, LFS or HFS")
    if diagnostic:
        return
    if device:
        raise ValueError("device needs a diagnostic: add that, such as kstar_ecei")
    if not nodes:
        raise ValueError("nodes is missing: give a tree and its nodes, or a diagnostic")
    if not tree:
        raise ValueError("tree is missing: add the name of the tree that has the nodes")
    seen = set()
    for name in nodes:
        if (path := node_path(name)) in seen:
            raise ValueError(f"nodes has {name} twice: remove one")
        seen.add(path)
