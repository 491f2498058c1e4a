"""What the doctor asks, in order, and what each answer means for the profile.

Requests are in the Responses dialect and are converted as a client's are, so a pass holds for clients.
"""

from streamfsm.launch.doctor.probes import calls, options, prefill, stream
from streamfsm.launch.doctor.probes.common import ANSWER, TOKEN_CAP

__all__ = ["ANSWER", "TOKEN_CAP", "TOPICS"]

TOPICS = (*stream.TOPICS, *calls.TOPICS, *options.TOPICS, *prefill.TOPICS)
