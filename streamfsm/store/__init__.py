"""Where responses and conversations are kept. `open_store` makes any of the stores."""

from streamfsm.state import Store, StoreError
from streamfsm.store.choice import choose as choose
from streamfsm.store.choice import open_store

__all__ = ["Store", "StoreError", "open_store"]
