"""Scopes. A scope is one owner's graph: the unit of analysis, storage, querying and erasure."""

from typing import NamedTuple

DEFAULT_TENANT_ATTRIBUTES = ("tenant_id", "group_id")  # Athena's name, then Graphiti's.
DEFAULT_USER_ATTRIBUTES = ("user_id",)
DISABLED_ATTRIBUTE = "-"  # The value that disables `tenant_attribute` or `user_attribute`.

_MAX_QUOTED_CHARACTERS = 100


class Scope(NamedTuple):
    """A pair of tenant and user. A missing tenant or user is the empty string."""

    tenant: str = ""
    user: str = ""

    def __str__(self) -> str:
        return _describe_owner(self.tenant or None, self.user or None) or "the scope with no owner"


class ScopeFilter(NamedTuple):
    """A predicate on scopes. None matches any tenant or user; "" matches only a missing one."""

    tenant: str | None = None
    user: str | None = None

    def __str__(self) -> str:
        return _describe_owner(self.tenant, self.user) or "any owner"

    @property
    def is_restrictive(self) -> bool:
        """Whether the filter constrains the tenant or the user."""
        return self.tenant is not None or self.user is not None

    def matches(self, scope: Scope) -> bool:
        """Return whether the tenant and the user of `scope` both pass this filter."""
        return self.tenant in (None, scope.tenant) and self.user in (None, scope.user)


ALL_SCOPES = ScopeFilter()


class OwnerAttribute(NamedTuple):
    """The attribute that identifies a tenant or a user, and whether vertices and edges have it."""

    name: str
    on_vertices: bool = True
    on_edges: bool = False


class Partitioning(NamedTuple):
    """The attributes that divide a graph into scopes. If both are None, there is one scope."""

    tenant: OwnerAttribute | None = None
    user: OwnerAttribute | None = None

    @property
    def attributes(self) -> list[OwnerAttribute]:
        """The owner attributes that are not None, the tenant's first."""
        return [attribute for attribute in self if attribute]

    @property
    def names(self) -> tuple[str | None, str | None]:
        """The names of the tenant attribute and the user attribute, or None for a missing one."""
        tenant_name = self.tenant.name if self.tenant else None
        user_name = self.user.name if self.user else None
        return tenant_name, user_name

    @property
    def is_scoped(self) -> bool:
        """Whether the graph has a tenant attribute or a user attribute."""
        return bool(self.attributes)

    @property
    def shares_vertices(self) -> bool:
        """Whether an owner attribute is only on edges, so a vertex can be in several scopes."""
        return any(not attribute.on_vertices for attribute in self.attributes)


def _describe_owner(tenant: str | None, user: str | None) -> str:
    """Return text such as `tenant 'acme', user 'ann'`, omitting an argument that is None."""
    owner = {"tenant": tenant, "user": user}
    return ", ".join(
        f"{role} {name[:_MAX_QUOTED_CHARACTERS]!r}"
        for role, name in owner.items()
        if name is not None
    )
