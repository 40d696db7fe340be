# The one list of public names: type checkers read it, and so does __init__.py.

from .api.bench import run_bench as run_bench
from .api.canary import run_canary as run_canary
from .api.capacity import run_capacity as run_capacity
from .api.capacity import run_pool as run_pool
from .api.catalogue import explain_code as explain_code
from .api.catalogue import list_checks as list_checks
from .api.catalogue import list_codes as list_codes
from .api.evals import run_compare as run_compare
from .api.evals import run_eval as run_eval
from .api.gate import run_gate as run_gate
from .api.gate import run_gates as run_gates
from .api.init import run_init as run_init
from .api.nightly import run_baseline as run_baseline
from .api.nightly import run_nightly as run_nightly
from .api.observer import Observer as Observer
from .api.promote import run_ledger as run_ledger
from .api.promote import run_promote as run_promote
from .api.promote import run_rollback as run_rollback
from .api.promote import run_verify as run_verify
from .api.replay import run_replay as run_replay
from .api.report import run_report as run_report
from .api.sim import list_faults as list_faults
from .api.sim import run_demo as run_demo
from .api.sim import simulate as simulate
from .api.waivers import list_waivers as list_waivers
from .config.cases import Case as Case
from .config.tier import Tier as Tier
from .errors import UsageError as UsageError
from .evals.check import measure_drift as measure_drift
from .evidence.codes import Code as Code
from .evidence.run import Run as Run
from .gate.check import check as check
from .gate.latency import measure_latency as measure_latency
from .gate.serve import Serve as Serve
from .generate.search import bisect_length as bisect_length
from .generate.search import shrink as shrink
from .prompts.sizer import Sized as Sized
from .routers.proof import prove_route as prove_route
from .wire.engines import Engine as Engine
from .wire.reply import Reply as Reply
from .wire.reply import ToolCall as ToolCall
from .wire.vector import Vector as Vector

__version__: str
