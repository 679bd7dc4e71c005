from .agents.fresh import fresh as fresh
from .agents.protocol import Agent as Agent
from .agents.protocol import Transition as Transition
from .agents.protocol import interface as interface
from .agents.registry import make_agent as make_agent
from .benchmark.compare import compare as compare
from .benchmark.loading import load as load
from .benchmark.shifts import Shift as Shift
from .diagnosis.run import diagnose as diagnose
from .engine.legend import Legend as Legend
from .engine.legend import Scene as Scene
from .engine.legend import Sighting as Sighting
from .engine.view import View as View
from .envs.catalogue import register_world as register_world
from .envs.population import aec_env as aec_env
from .envs.population import parallel_env as parallel_env
from .envs.sb3 import make_sb3_vec as make_sb3_vec
from .examination.run import exam as exam
from .render.graph import draw_graph as draw_graph
from .run.collect import collect as collect
from .run.evaluation import after_episode as after_episode
from .run.evaluation import evaluate as evaluate
from .run.replay import watch as watch
from .run.runner import Runner as Runner
from .truth.graph import grade as grade
from .truth.replay import Change as Change

__version__: str
