"""What a client may do: use its own tenant's threads, in ways that do not show the prompt."""

from langgraph_sdk import Auth
from tenants import TENANT_OF_TOKEN

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None):
    """Put your own authentication here."""
    tenant = TENANT_OF_TOKEN.get((authorization or "").removeprefix("Bearer "))
    if tenant is None:
        raise Auth.exceptions.HTTPException(401, "Unknown token.")
    return {"identity": tenant}


@auth.on
async def refuse_the_rest(ctx, value):
    return False


@auth.on.threads
async def own_threads(ctx, value):
    owner = {"tenant": ctx.user.identity}
    value.setdefault("metadata", {}).update(owner)
    return owner


@auth.on.threads.create_run
async def own_runs(ctx, value):
    if "events" in value["kwargs"]["stream_mode"]:  # it has the model's input, prompt and all
        raise Auth.exceptions.HTTPException(403, "The stream mode 'events' is not allowed.")
    return await own_threads(ctx, value)
