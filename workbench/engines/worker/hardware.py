"""Which GPUs an engine is built for. A compute capability is 86 for 8.6."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.options.build import BuildSettings

AMPERE = 80
_JETSON = (72, 87, 101, 110)
_RTX_ONLY_BY_NAME = (75, 80)  # TensorRT-RTX can build for these, and doesn't by default
_EXAMPLES = {
    75: "T4, RTX 20 series",
    80: "A100",
    86: "A10, RTX 30 series",
    87: "Jetson Orin",
    89: "L4, L40, RTX 40 series",
    90: "H100, H200",
    100: "B200",
    110: "Jetson Thor",
    120: "RTX 50 series",
}
_FIRST_WITH_FP8 = 89


@dataclass(frozen=True)
class Hardware:
    """The compute ``capabilities`` that an engine is for, and whether it is also for all that come later."""

    capabilities: tuple[int, ...]
    and_later: bool = False

    def includes(self, capability: int) -> bool:
        """Return whether the engine is for a kind of GPU."""
        is_later = capability > max(self.capabilities, default=0) and capability not in _JETSON
        return capability in self.capabilities or (self.and_later and is_later)

    @property
    def with_fp8(self) -> Hardware:
        """Those of them that compute in FP8."""
        return (
            Hardware(
                tuple(item for item in self.capabilities if item >= _FIRST_WITH_FP8) or (_FIRST_WITH_FP8,),
                self.and_later,
            )
            if self.capabilities
            else self
        )

    def __str__(self) -> str:
        if not self.capabilities:
            return "the kind of GPU that built it"
        if self == AMPERE_PLUS:
            return "compute capability 8.0 and later (any GPU from Ampere on; not T4 or Jetson)"
        if self == RTX_DEFAULT:
            return "compute capability 8.6, 8.9, 12.0 and later (RTX 30 series and newer; not T4, A100, H100 or Jetson)"
        named = f"compute capability {', '.join(map(_with_examples, self.capabilities))}"
        return f"{named} and later" if self.and_later else named


AMPERE_PLUS = Hardware((AMPERE,), and_later=True)
RTX_DEFAULT = Hardware((86, 89, 120), and_later=True)


def hardware_for(module: str, capability: int | None, settings: BuildSettings) -> Hardware:
    """Return what a TensorRT package builds for, on a machine with a GPU of some capability or with none."""
    own = (capability,) if capability else ()
    if module == "tensorrt":
        allows_it = capability is not None and capability >= AMPERE and capability not in _JETSON
        is_wanted = settings.compatibility == "ampere_plus" or (settings.compatibility == "auto" and allows_it)
        return AMPERE_PLUS if is_wanted else Hardware(own)
    targets = rtx_targets(capability, settings)
    named = {int(target.removeprefix("sm")) for target in targets if target != "current"}
    if "current" in targets:
        named.update(own)
    return Hardware(tuple(sorted(named))) if targets else RTX_DEFAULT


def rtx_targets(capability: int | None, settings: BuildSettings) -> tuple[str, ...]:
    """Return the targets that were asked for, or else this machine's GPU if the default would leave it out."""
    return settings.targets or ((f"sm{capability}",) if capability in _RTX_ONLY_BY_NAME else ())


def dotted(capability: int) -> str:
    """Write a compute capability as NVIDIA does."""
    return f"{capability // 10}.{capability % 10}"


def _with_examples(capability: int) -> str:
    return f"{dotted(capability)} ({_EXAMPLES[capability]})" if capability in _EXAMPLES else dotted(capability)
