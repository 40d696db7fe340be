"""What kind of serve to simulate."""

from dataclasses import dataclass


@dataclass
class SimSettings:
    """Every request reads these settings again, so that a test can change a running serve."""

    model: str = "sim"
    context: int = 32768
    faults: tuple[str, ...] = ()
    thinks: bool = False
    # The model thinks, and has no switch.
    always_thinks: bool = False
    # A thought is this much longer on average, and its tokens have logprobs.
    thought_tokens: int = 0
    api_key: str | None = None
    version: str = "0.1.0"
    ttft_ms: float = 0
    itl_ms: float = 0
    # The time of a prefill, for each thousand tokens that the cache does not hold.
    prefill_ms: float = 0
    # Past the start of a stream, this many events go out in one write, which saves CPU.
    events_a_write: int = 1
    slots: int | None = None
    pool_tokens: int | None = None
    # It lists this many LoRA adapters, which answer as the model does.
    adapters: int = 0
    gpu_fraction: float | None = None

    @property
    def adapter_names(self) -> list[str]:
        return [f"{self.model}-lora-{index + 1}" for index in range(self.adapters)]
