"""What providers and models accept, as data."""

from streamfsm.profiles.profile import (
    Form,
    OptionalSetting,
    Prefill,
    Profile,
    built_in,
    load_profile,
    suggestion,
)

__all__ = ["Form", "OptionalSetting", "Prefill", "Profile", "built_in", "load_profile", "suggestion"]
