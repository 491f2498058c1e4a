"""One client request across as many upstream attempts as it takes, with no I/O."""

from streamfsm.recovery.policy import Tried
from streamfsm.recovery.series import Outgoing, Recovery
from streamfsm.recovery.target import Price, Target

__all__ = ["Outgoing", "Price", "Recovery", "Target", "Tried"]
