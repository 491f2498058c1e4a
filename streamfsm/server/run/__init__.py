"""The processes of `streamfsm serve`: uvicorn, its workers, signals and log output."""
