"""A gateway for two tenants, each with its own key, price, rules and credit.

export UPSTREAM=https://api.deepseek.com/v1 API_KEY=... ACME_KEY=... GLOBEX_KEY=...
uvicorn billing_gateway:app --app-dir examples
"""

import os
from hmac import compare_digest

from starlette.exceptions import HTTPException

from streamfsm import Filter, Target
from streamfsm.recovery import Price
from streamfsm.server import Grant, Settings, create_app


class NoShell(Filter):
    def review(self, call):
        return None if call.name == "shell" else call


def priced(price):
    """The upstreams to try in order, at what we charge for a million tokens."""
    return [Target(os.environ["UPSTREAM"], "deepseek-v4-pro", os.environ["API_KEY"], price=price)]


GRANTS = {
    os.environ["ACME_KEY"]: Grant("acme", priced(Price(input=1, output=4))),
    os.environ["GLOBEX_KEY"]: Grant("globex", priced(Price(input=2, output=8)), filters=lambda: [NoShell()]),
}
credit = {"acme": 100.0, "globex": 5.0}  # in your database


def authorize(connection, key):
    grant = next((grant for known, grant in GRANTS.items() if compare_digest(known, key or "")), None)
    if grant and credit[grant.tenant] <= 0:
        raise HTTPException(402, "Your credit is spent.")
    return grant  # None is a 401


async def bill(receipt):
    """Called once for each request, also when it failed or its client left."""
    if receipt.cost:
        credit[receipt.tenant] -= receipt.cost
        print(receipt.tenant, receipt.outcome, receipt.usage, f"{receipt.cost:.6f}")


app = create_app(Settings(attempts=3), authorize=authorize, on_end=bill)
