"""Where a run trains: on the processor, or on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hamflow.agents.agent import Agent
from hamflow.errors import SettingError

KINDS = ("cpu", "cuda")


def require_device(name: str | torch.device) -> torch.device:
    """The device that `name` stands for, if this machine has it."""
    kind, _, number = str(name).partition(":")
    if kind not in KINDS or (number and not number.isdecimal()):
        raise SettingError(f"device is {name!r}. Pass 'cpu', 'cuda', or a GPU such as 'cuda:1'.")
    if kind == "cuda" and int(number or 0) >= (count := torch.cuda.device_count()):
        raise SettingError(
            f"device is '{name}', but torch {torch.__version__} finds {count} GPU(s). Install a"
            " build of torch with CUDA, or pass device='cpu'."
        )
    return torch.empty(0, device=name).device


@contextmanager
def placed(agent: Agent, device: torch.device) -> Iterator[None]:
    """Keep the agent's networks on `device`, and then on the processor again."""
    # A CUDA graph is captured on the current GPU. With -1 that stays as it is.
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        agent.model.to(device)
        try:
            yield
        finally:
            agent.model.cpu()
