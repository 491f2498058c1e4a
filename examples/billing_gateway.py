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
reserved = dict.fromkeys(credit, 0.0)  # for the answers under way, whose cost is not known yet
DEAREST_ANSWER = 2.0


def authorize(connection, key):
    grant = next((grant for known, grant in GRANTS.items() if compare_digest(known, key or "")), None)
    if grant is None:
        return None  # a 401
    if connection.scope["type"] == "websocket" or connection.url.path == "/metrics":
        raise HTTPException(403)  # These get no receipt, so what they reserved would never be freed.
    if credit[grant.tenant] - reserved[grant.tenant] <= 0:
        connection.scope["streamfsm.tenant"] = grant.tenant  # for the receipt and the log
        raise HTTPException(402, "Your credit is spent, or reserved for answers under way.")
    reserved[grant.tenant] += DEAREST_ANSWER
    return grant


async def bill(receipt):
    """Called once for each request, also when it failed or its client left."""
    if receipt.tenant is None or (receipt.status == 402 and not receipt.attempts):
        return  # `authorize` refused it.
    reserved[receipt.tenant] -= DEAREST_ANSWER
    credit[receipt.tenant] -= receipt.cost or 0
    print(receipt.tenant, receipt.outcome, receipt.usage, f"{receipt.cost or 0:.6f}")


app = create_app(Settings(attempts=3), authorize=authorize, on_end=bill)
