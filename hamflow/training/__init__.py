"""The training loop, the agent, evaluation and the run folder."""

from hamflow.training.agent import Agent
from hamflow.training.assembly import resume, train
from hamflow.training.evaluation import Evaluation, evaluate
from hamflow.training.loop import fit
from hamflow.training.preparation import new_agent, training_lanes
from hamflow.training.saving import load
from hamflow.training.verdict import Verdict

__all__ = [
    "Agent",
    "Evaluation",
    "Verdict",
    "evaluate",
    "fit",
    "load",
    "new_agent",
    "resume",
    "train",
    "training_lanes",
]
