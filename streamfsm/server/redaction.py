"""For `launch.doctor`. The redactor lives in `streamfsm.recovery.redaction`."""

from streamfsm.recovery.redaction import Redactor as Redactor
