"""The facts about types that one translation pass leaves for the next.

A pass is optimistic: it assumes that loops change no variable and that containers hold what has been seen so far.
It widens each assumption that it finds to be false, and the translation is repeated until none changes.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from mapfold.jit.types import NEVER, OBJECT, SCALAR_TYPES, ContainerType, TupleType, Type, UnionType, VariableTupleType

# A path through the syntax tree and the inlined calls, which is the same in every pass.
type Position = tuple[Hashable, ...]

# A deeper type becomes opaque. After `items = list(pairwise(items))` in a branch, it would double in each pass.
_MAX_TYPE_DEPTH = 4


class TypeInference:
    """The types of loop variables and containers, which only widen.

    Containers that can reach the same variable must have one representation, so their allocation sites are merged
    in a disjoint-set forest.

    Attributes:
        has_changed: Whether the current pass has widened anything, which makes the code that it emitted invalid.
        loop_types: The type at the loop's header of each variable that a loop changes.
    """

    def __init__(self) -> None:
        self.has_changed = False
        self.loop_types: dict[Hashable, Type] = {}
        self._parent_sites: dict[Hashable, Hashable] = {}
        self._site_types: dict[Hashable, ContainerType] = {}
        self._opaque_sites: set[Hashable] = set()
        self._producers: defaultdict[Type, set[Position]] = defaultdict(set)

    def is_opaque(self, position: Hashable) -> bool:
        """Return whether the call at `position` must produce a Python object, not a native value."""
        return self._find_root(position) in self._opaque_sites

    def add_producer(self, position: Position, result_type: Type) -> Type:
        """Record that the call at `position` produces `result_type`, and return the type that its uses require."""
        if isinstance(result_type, ContainerType) and result_type.site is None:
            site_type = replace(result_type, site=position)
            known_type = self._site_types.setdefault(self._find_root(position), site_type)
            if type(known_type) is not type(site_type):
                self.require_object(site_type)
                return site_type
            return self.join_types(known_type, site_type)
        if isinstance(result_type, ContainerType):
            site = result_type.site
            # A container that a rule built in several steps becomes opaque together with the rule's own call.
            if isinstance(site, tuple) and site[: len(position)] == position != site:
                self._parent_sites.setdefault(position, site)
            return result_type
        for member in result_type.members if isinstance(result_type, UnionType) else [result_type]:
            self._producers[member].add(position)
        return result_type

    def require_object(self, value_type: Type) -> None:
        """Make the calls that produce `value_type` return Python objects from the next pass on."""
        positions = [value_type.site] if isinstance(value_type, ContainerType) else self._producers[value_type]
        for position in positions:
            if position is not None and not self.is_opaque(position):
                self._opaque_sites.add(self._find_root(position))
                self.has_changed = True

    def widen_container(self, container: ContainerType, parameters: tuple[Type, ...]) -> None:
        """Make `container` and its aliases able to hold items of the types `parameters`."""
        self.join_types(container, container.replace_parameters(parameters))

    def join_types(self, first: Type, second: Type) -> Type:
        """Return the narrowest type that can hold the values of both `first` and `second`."""
        members: list[Type] = []
        for member in (*self._get_members(first), *self._get_members(second)):
            index = next((index for index, other in enumerate(members) if _have_same_shape(member, other)), None)
            if index is None:
                members.append(member)
            else:
                members[index] = self._join_same_shape(members[index], member)
        members = [OBJECT if _measure_depth(member) > _MAX_TYPE_DEPTH else member for member in members]
        members = [member for member in members if _find_variable_tuple(members, member) is None]
        if OBJECT in members:
            members = [OBJECT, *(member for member in members if not _is_absorbed_by_object(member))]
        if len(members) > 1:
            return UnionType(tuple(members))
        return members[0] if members else NEVER

    def join_all(self, types: list[Type]) -> Type:
        """Return the narrowest type that can hold the values of all `types`."""
        joined_type: Type = NEVER
        for value_type in types:
            joined_type = self.join_types(joined_type, value_type)
        return joined_type

    def _get_members(self, value_type: Type) -> list[Type]:
        members = value_type.members if isinstance(value_type, UnionType) else [value_type]
        return [
            OBJECT if isinstance(member, ContainerType) and self.is_opaque(member.site) else member
            for member in members
            if member != NEVER
        ]

    def _join_same_shape(self, first: Type, second: Type) -> Type:
        if isinstance(first, TupleType) and isinstance(second, TupleType):
            return replace(first, items=tuple(map(self.join_types, first.items, second.items, strict=True)))
        if isinstance(first, ContainerType) and isinstance(second, ContainerType):
            return self._merge_sites(first, second)
        return first

    def _merge_sites(self, first: ContainerType, second: ContainerType) -> ContainerType:
        roots = [self._find_root(container.site) for container in (first, second) if container.site is not None]
        known_types = [self._site_types[root] for root in roots]
        parameter_lists = zip(*(container.parameters for container in (*known_types, first, second)), strict=True)
        merged_type = first.replace_parameters(tuple(self.join_all(list(types)) for types in parameter_lists))
        if not roots:
            return merged_type
        merged_type = replace(merged_type, site=roots[0])
        self._site_types[roots[0]] = merged_type
        if roots[-1] != roots[0]:
            self._parent_sites[roots[-1]] = roots[0]
        if any(known_type != merged_type for known_type in known_types):
            self.has_changed = True
        return merged_type

    def _find_root(self, site: Hashable) -> Hashable:
        while site in self._parent_sites:
            site = self._parent_sites[site]
        return site


def _have_same_shape(first: Type, second: Type) -> bool:
    """Return whether `first` and `second` differ at most in the types of their items."""
    if isinstance(first, TupleType) and isinstance(second, TupleType):
        return first.python_type is second.python_type and len(first.items) == len(second.items)
    if isinstance(first, ContainerType):
        return type(first) is type(second)
    return first == second


def _measure_depth(value_type: Type) -> int:
    """Return the number of levels of tuples and containers in `value_type`."""
    match value_type:
        case UnionType(members):
            return max(map(_measure_depth, members))
        case TupleType(items=parts) | ContainerType(parameters=parts):
            return 1 + max(map(_measure_depth, parts), default=0)
    return 0


def _is_absorbed_by_object(member: Type) -> bool:
    """Return whether a union that includes `OBJECT` holds `member` as a Python object too."""
    is_collection = isinstance(member, TupleType | VariableTupleType | ContainerType)
    return is_collection or member == OBJECT or member in SCALAR_TYPES.values()


def _find_variable_tuple(members: Sequence[Type], value_type: Type) -> int | None:
    """Return the index of the one of `members` that can hold the tuple `value_type`, whose length is fixed."""
    if isinstance(value_type, TupleType) and value_type.python_type is tuple and len(set(value_type.items)) == 1:
        variable_type = VariableTupleType(value_type.items[0])
        if variable_type in members:
            return members.index(variable_type)
    return None


def find_member_index(union: UnionType, value_type: Type) -> int | None:
    """Return the index of the member of `union` that holds values of `value_type`, or None if there is none."""
    tuple_index = _find_variable_tuple(union.members, value_type)
    if tuple_index is not None:
        return tuple_index
    for index, member in enumerate(union.members):
        if _have_same_shape(member, value_type):
            return index
    return union.members.index(OBJECT) if OBJECT in union.members else None
