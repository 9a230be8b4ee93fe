"""The resource usage, profile and hot keys of an attempt. The field names are part of the event log's format."""

from collections.abc import Iterable

from msgspec import Struct, field


class FunctionTime(Struct, frozen=True):
    """The profile entry of one function.

    Attributes:
        name: The function's qualified name.
        source_location: The file and line of the definition.
        call_count: The number of calls.
        self_time_s: The time in the function, excluding its callees.
        total_s: The time in the function, including its callees.
    """

    name: str
    source_location: str = field(name="place")
    call_count: int = field(name="calls")
    self_time_s: float = field(name="own_s")
    total_s: float


class CompilationNote(Struct, frozen=True):
    """The JIT's result for the function `name`, which has a `role` such as "mapper".

    `detail` says why the function is not compiled or, if `is_compiled`, where its records have deoptimized.
    """

    role: str
    name: str
    is_compiled: bool
    detail: str = ""

    def __str__(self) -> str:
        if not self.is_compiled:
            return f"{self.role} {self.name} was interpreted: {self.detail}"
        deoptimizations = f"; some records deoptimized, {self.detail}" if self.detail else ""
        return f"{self.role} {self.name} was compiled{deoptimizations}"


class AttemptStats(Struct, frozen=True, omit_defaults=True):
    """The measurements of one attempt.

    Attributes:
        cpu_s: The CPU time.
        peak_bytes: The peak resident memory of the worker.
        phase_s: The name and the duration of each phase.
        hot_keys: The most frequent keys of a map, as text, with their counts.
        is_sampled: Whether the counts of `hot_keys` are estimates from a sample.
        profile: The profile entry of each user function.
        compilation: The JIT's result for each user function.
    """

    cpu_s: float = 0.0
    peak_bytes: int = 0
    phase_s: tuple[tuple[str, float], ...] = ()
    hot_keys: tuple[tuple[str, int], ...] = ()
    is_sampled: bool = field(name="sampled", default=False)
    profile: tuple[FunctionTime, ...] = ()
    compilation: tuple[CompilationNote, ...] = ()


def merge_compilation_notes(attempts: Iterable[AttemptStats]) -> list[CompilationNote]:
    """Return one note for each function in `attempts`, preferring an interpreted and then a deoptimized attempt."""
    notes: dict[tuple[str, str], CompilationNote] = {}
    for stats in attempts:
        for note in stats.compilation:
            previous_note = notes.get((note.role, note.name), note)
            notes[note.role, note.name] = min(previous_note, note, key=lambda item: (item.is_compiled, not item.detail))
    return list(notes.values())


def merge_profiles(attempts: Iterable[AttemptStats]) -> list[FunctionTime]:
    """Sum the profiles of `attempts` by function, and return the entries in descending order of total time."""
    totals: dict[tuple[str, str], tuple[int, float, float]] = {}
    for stats in attempts:
        for entry in stats.profile:
            function_id = entry.name, entry.source_location
            call_count, self_time_s, total_s = totals.get(function_id, (0, 0.0, 0.0))
            totals[function_id] = (
                call_count + entry.call_count,
                self_time_s + entry.self_time_s,
                total_s + entry.total_s,
            )
    entries = [FunctionTime(name, location, *measurements) for (name, location), measurements in totals.items()]
    return sorted(entries, key=lambda entry: -entry.total_s)


def get_function_name(function: object) -> str:
    """Return the name of the callable `function` in a `CompilationNote`, without its enclosing functions."""
    return getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
