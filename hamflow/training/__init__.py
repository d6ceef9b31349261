"""Building an agent and training it. These names are what a recipe needs."""

from hamflow.agents.agent import Agent
from hamflow.runs import run_folder
from hamflow.training.api import resume, train
from hamflow.training.loop import fit
from hamflow.training.preparation import new_agent
from hamflow.training.sources.lanes import training_lanes

__all__ = ["Agent", "fit", "new_agent", "resume", "run_folder", "train", "training_lanes"]
