"""One client request across as many upstream attempts as it takes, with no I/O."""

from streamfsm.recovery.attempts import Outgoing, Recovery
from streamfsm.recovery.policy import Tried
from streamfsm.recovery.target import Price, Target

__all__ = ["Outgoing", "Price", "Recovery", "Target", "Tried"]
