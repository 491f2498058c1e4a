"""The stateful part of the Responses API, as a step before conversion and a step after translation."""

from streamfsm.state.resolved import Resolved
from streamfsm.state.resolver import Resolver
from streamfsm.state.storage import Store, StoreError

__all__ = ["Resolved", "Resolver", "Store", "StoreError"]
