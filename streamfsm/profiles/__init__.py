"""What providers and models accept, as data."""

from streamfsm.profiles.profile import FIELDS, Form, OptionalSetting, Prefill, Profile, built_in, load_profile

__all__ = ["FIELDS", "Form", "OptionalSetting", "Prefill", "Profile", "built_in", "load_profile"]
