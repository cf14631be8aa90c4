"""The settings of the key `equilibrium`, which names G-EQDSK files or a tree on a server."""

from delta.config.section import Section
from delta.config.server_settings import Address, require_tree


class EfitSettings(Section, frozen=True, kw_only=True):
    """An MDSplus server, and the tree on it into which EFIT writes."""

    server: str
    tree: str = "EFIT01"

    def __post_init__(self) -> None:
        Address.parse(self.server)
        require_tree(self.tree)


# A file or a pattern, a list of them, or a server's tree.
EquilibriumSource = str | list[str] | EfitSettings
