"""What the doctor asks, in order, and what each answer means for the profile.

Requests are in the Responses dialect and are converted as a client's are, so a pass holds for clients.
"""

from streamfsm.doctor.probes import calls, options, prefill, stream
from streamfsm.doctor.probes.common import ANSWER, TOKEN_CAP

__all__ = ["ANSWER", "GROUPS", "TOKEN_CAP"]

GROUPS = (*stream.GROUPS, *calls.GROUPS, *options.GROUPS, *prefill.GROUPS)
