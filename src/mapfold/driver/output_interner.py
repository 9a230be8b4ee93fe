"""Share the equal fields of the task outputs that the driver holds, of which a step can have hundreds of thousands."""

from collections.abc import Mapping

from mapfold.dependencies.base import Dependency
from mapfold.records.key_types import ObservedType
from mapfold.task.spec import TaskOutput

_EMPTY_OUTPUT = TaskOutput()


class OutputInterner:
    """Stores each distinct set of dependencies and of key types of one step once."""

    def __init__(self) -> None:
        self._dependency_sets: dict[frozenset[Dependency] | None, frozenset[Dependency] | None] = {}
        self._key_types_by_signature: dict[tuple[tuple[str, str], ...], Mapping[str, ObservedType]] = {}

    def intern_output(self, output: TaskOutput) -> TaskOutput:
        """Return `output` without its verified reads. Its example keys may be those of another map."""
        signature = tuple((position, key_type.type_name) for position, key_type in output.key_types.items())
        return output._replace(
            key_types=self._key_types_by_signature.setdefault(signature, output.key_types),
            files=output.files or _EMPTY_OUTPUT.files,
            input_versions=_EMPTY_OUTPUT.input_versions,
            reads=None,
            dependencies=self._dependency_sets.setdefault(output.dependencies, output.dependencies),
        )
